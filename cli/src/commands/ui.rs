//! `ui`: serves the console on loopback with the caller's own access, or links to a control host's.

use std::io::Write;
use std::net::Ipv4Addr;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::Router;
use fleet_client::Client;
use fleet_console::{Console, LocalSessions, Sessions};
use fleet_model::SessionKind;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::args::ui::Ui;
use crate::exit::Exit;
use crate::output::{Stream, complain, say};

/// Prints a link that signs in, opens it if there is a desktop, and serves until interrupted.
pub(super) async fn ui(client: Client, args: &Ui) -> Result<Exit> {
    if args.link {
        let link = client.open_session(SessionKind::Link).await?;
        say!("{}sign-in#{}", link.console_url, link.secret);
        explain_link("");
        return Ok(Exit::SUCCESS);
    }
    // A cluster that cannot be reached is reported here, and not first in the browser.
    client.who_am_i().await?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {}", args.port))?;

    // A browser sends a cookie to every port, but only under its path. With a secret path, another
    // user's server on this computer does not get it.
    let base = format!("/{}/", LocalSessions::new_secret().map_err(no_randomness)?);
    let url = format!("http://{}{base}", listener.local_addr()?);
    let sessions = Arc::new(LocalSessions::new(client));
    let console = Console {
        base,
        is_tls: false,
        is_own_host: Arc::new(|host| ["127.0.0.1", "localhost"].contains(&host)),
        sessions: Sessions::Local(sessions.clone()),
    };
    tokio::select! {
        outcome = serve(listener, console.into_router()) => outcome,
        outcome = offer_links(&sessions, &url) => outcome,
    }
}

fn no_randomness(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("no random numbers: {error}")
}

fn explain_link(advice: &str) {
    let minutes = SessionKind::Link.lifetime().as_secs() / 60;
    complain!("That link signs in once, within {minutes} minutes.{advice}");
}

/// Prints a link at first, and another for each line of input. It returns only for an error.
async fn offer_links(sessions: &LocalSessions, url: &str) -> Result<Exit> {
    let new_link = || {
        let link =
            format!("{url}sign-in#{}", sessions.add(SessionKind::Link).map_err(no_randomness)?);
        say!("{link}");
        anyhow::Ok(link)
    };
    let first = new_link()?;
    explain_link(" Press Enter for another.");
    if has_desktop()
        && Stream::Stdout.is_terminal()
        && let Err(error) = open_in_browser(&first)
    {
        complain!("Open that in a browser; xdg-open failed: {error}");
    }
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    // A job in the background would be stopped for reading the terminal.
    while !is_in_background()
        && let Ok(Some(_)) = lines.next_line().await
    {
        new_link()?;
    }
    std::future::pending().await
}

fn is_in_background() -> bool {
    let foreground = rustix::termios::tcgetpgrp(std::io::stdin());
    foreground.is_ok_and(|group| group != rustix::process::getpgrp())
}

async fn serve(listener: TcpListener, router: Router) -> Result<Exit> {
    loop {
        let (stream, _) = listener.accept().await?;
        // The task's result is not looked at, as a browser that hangs up is no news.
        tokio::spawn(serve_connection(stream, router.clone()));
    }
}

async fn serve_connection(stream: TcpStream, router: Router) -> Result<(), axum::BoxError> {
    let server = auto::Builder::new(TokioExecutor::new());
    server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await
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
