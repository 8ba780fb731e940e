//! The read-only page, served on loopback with the caller's own access to the cluster.

mod feed;

use std::convert::Infallible;
use std::io::Write;
use std::net::Ipv4Addr;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures_util::StreamExt;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;

use crate::client::Client;
use crate::output::{complain, say};

const FILES: [(&str, &str, &str); 3] = [
    ("", "text/html; charset=utf-8", include_str!("page.html")),
    ("page.css", "text/css; charset=utf-8", include_str!("page.css")),
    ("page.js", "text/javascript; charset=utf-8", include_str!("page.js")),
];
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'";

fn respond(kind: &'static str, body: impl Into<Body>) -> Response {
    (
        [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::CACHE_CONTROL, "no-store"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ],
        body.into(),
    )
        .into_response()
}

fn routes(client: Arc<Client>, folder: &str) -> Router {
    let messages = move || {
        feed::messages(client)
            .map(|message| Ok::<_, Infallible>(Bytes::from(format!("data: {message}\n\n"))))
    };
    let router = Router::new().route(
        &format!("{folder}feed"),
        get(async || respond("text/event-stream", Body::from_stream(messages()))),
    );
    FILES.into_iter().fold(router, |router, (name, kind, text)| {
        router.route(&format!("{folder}{name}"), get(async move || respond(kind, text)))
    })
}

/// Every user can read a command line, so the browser is given a private file that leads on.
fn open_in_browser(url: &str) -> std::io::Result<()> {
    const TIME_TO_OPEN: Duration = Duration::from_secs(60);
    let mut page = tempfile::Builder::new().prefix("fleetctl-ui-").suffix(".html").tempfile()?;
    writeln!(page, r#"<!doctype html><meta http-equiv="refresh" content="0; url={url}">"#)?;
    tokio::process::Command::new("xdg-open").arg(page.path()).stdout(Stdio::null()).spawn()?;
    tokio::spawn(async move {
        tokio::time::sleep(TIME_TO_OPEN).await;
        drop(page);
    });
    Ok(())
}

pub(crate) async fn serve(client: Client, port: u16) -> Result<bool> {
    client.machines().await?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .with_context(|| format!("cannot listen on port {port}"))?;
    // Other users of this computer, and other sites in the browser, can reach loopback too.
    let mut secret = [0; 16];
    getrandom::fill(&mut secret).map_err(|error| anyhow::anyhow!("no random numbers: {error}"))?;
    let folder = format!("/{}/", hex::encode(secret));
    let (url, router) =
        (format!("http://{}{folder}", listener.local_addr()?), routes(Arc::new(client), &folder));
    say!("{url}");
    let has_a_desktop =
        ["DISPLAY", "WAYLAND_DISPLAY"].into_iter().any(|name| std::env::var_os(name).is_some());
    if has_a_desktop
        && crate::output::stream::Stream::Stdout.is_terminal()
        && let Err(error) = open_in_browser(&url)
    {
        complain!("Open that in a browser; xdg-open failed: {error}");
    }
    loop {
        let (stream, service) =
            (TokioIo::new(listener.accept().await?.0), TowerToHyperService::new(router.clone()));
        // A browser that hangs up is no news.
        tokio::spawn(async move {
            auto::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await.is_ok()
        });
    }
}
