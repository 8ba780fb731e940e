//! `ui`: a read-only page, served on loopback with the caller's own access to the cluster.

mod feed;

use std::convert::Infallible;
use std::io::Write;
use std::net::Ipv4Addr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::Router;
use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use fleet_client::Client;
use futures_util::StreamExt;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};

use crate::args::ui::Ui;
use crate::exit::Exit;
use crate::output::{Stream, complain, say};

/// A file of the page.
struct Asset {
    name: &'static str,
    content_type: &'static str,
    text: &'static str,
}

const ASSETS: [Asset; 3] = [
    Asset { name: "", content_type: "text/html; charset=utf-8", text: include_str!("page.html") },
    Asset {
        name: "page.css",
        content_type: "text/css; charset=utf-8",
        text: include_str!("page.css"),
    },
    Asset {
        name: "page.js",
        content_type: "text/javascript; charset=utf-8",
        text: include_str!("page.js"),
    },
];

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data:; frame-ancestors 'none'";

/// Prints the page's URL, opens it if there is a desktop, and serves it until interrupted.
pub(super) async fn serve(client: Client, Ui { port }: &Ui) -> Result<Exit> {
    // A cluster that cannot be reached is reported here, and not first in the browser.
    client.list_machines().await?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
    let prefix = secret_prefix()?;
    let url = format!("http://{}{prefix}", listener.local_addr()?);
    let router = router(client, &prefix);

    say!("{url}");
    if has_desktop()
        && Stream::Stdout.is_terminal()
        && let Err(error) = open_in_browser(&url)
    {
        complain!("Open that in a browser; xdg-open failed: {error}");
    }
    loop {
        let (stream, _) = listener.accept().await?;
        // The task's result is not looked at, as a browser that hangs up is no news.
        tokio::spawn(serve_connection(stream, router.clone()));
    }
}

/// Other users of this computer, and other sites in the browser, can reach loopback too. So every
/// path begins with a secret.
fn secret_prefix() -> Result<String> {
    let mut secret = [0; 16];
    getrandom::fill(&mut secret).map_err(|error| anyhow!("no random numbers: {error}"))?;
    Ok(format!("/{}/", hex::encode(secret)))
}

async fn serve_connection(stream: TcpStream, router: Router) -> Result<(), axum::BoxError> {
    let server = auto::Builder::new(TokioExecutor::new());
    server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await
}

fn router(client: Client, prefix: &str) -> Router {
    let mut router = Router::new().route(&format!("{prefix}feed"), get(async || feed(client)));
    for Asset { name, content_type, text } in ASSETS {
        let handler = get(async move || respond(content_type, text));
        router = router.route(&format!("{prefix}{name}"), handler);
    }
    router
}

/// The cluster's changes, as server-sent events.
fn feed(client: Client) -> Response {
    let as_event = |message| Ok::<_, Infallible>(format!("data: {message}\n\n"));
    respond("text/event-stream", Body::from_stream(feed::messages(client).map(as_event)))
}

fn respond(content_type: &'static str, body: impl Into<Body>) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, body.into()).into_response()
}

fn has_desktop() -> bool {
    ["DISPLAY", "WAYLAND_DISPLAY"].into_iter().any(|name| std::env::var_os(name).is_some())
}

/// Every user can read a command line, so the browser is given a private file that redirects it.
fn open_in_browser(url: &str) -> std::io::Result<()> {
    const TIME_TO_OPEN: Duration = Duration::from_secs(60);
    let mut page = tempfile::Builder::new().prefix("fleetctl-ui-").suffix(".html").tempfile()?;
    writeln!(page, r#"<!doctype html><meta http-equiv="refresh" content="0; url={url}">"#)?;
    tokio::process::Command::new("xdg-open").arg(page.path()).stdout(Stdio::null()).spawn()?;
    tokio::spawn(async move {
        tokio::time::sleep(TIME_TO_OPEN).await;
        // Dropping the file deletes it.
        drop(page);
    });
    Ok(())
}
