//! Serves connections, and closes each when its caller may no longer keep it open.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::Request;
use fleet_client::Dialer;
use fleet_link::retry;
use fleet_model::{RotationPosition, RotationStep};
use fleet_registry::Registry;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::listener::{Accepted, Connection, Listener, user_name};
use super::routes::{Authentication, Routes};
use crate::access::Origin;
use crate::daemon::Daemon;
use crate::error::ErrorKind;
use crate::service::Service;

/// How often an HTTP/2 client is pinged, so that one which has vanished frees its streams.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);
/// How often the token of an open connection is checked again.
const REAUTHENTICATION_INTERVAL: Duration = Duration::from_secs(5);
/// How long a connection is kept on which nobody has proved who they are.
const ANONYMOUS_CONNECTION_LIMIT: Duration = Duration::from_secs(60);
/// The size of the pipe between a client and the API that runs inside it.
const IN_PROCESS_BUFFER_BYTES: usize = 64 * 1024;

/// Serves until it is dropped, which also closes its connections.
///
/// Each request takes the routes that are current when it arrives, so a reload breaks off none.
pub async fn serve(routes: watch::Receiver<Routes>, listeners: &[Listener]) -> Infallible {
    let accept_loops = listeners.iter().map(|listener| accept_connections(listener, &routes));
    futures_util::future::join_all(accept_loops).await;
    // The loops never end, so this is reached only if there are no listeners.
    std::future::pending().await
}

/// Runs the gRPC API inside a client, straight on etcd, so that one code path serves both drivers.
pub fn in_process(registry: Registry) -> Dialer {
    let user = format!("{} with the etcd driver", user_name(nix::unistd::getuid()));
    dialer(Service::without_daemon(registry), Origin::Local { user })
}

/// Leads to the service's gRPC API without leaving this process.
pub(super) fn dialer(service: Service, origin: Origin) -> Dialer {
    let (_, routes) = watch::channel(Routes::grpc_only(service));
    Arc::new(move |_| {
        let (client, server) = tokio::io::duplex(IN_PROCESS_BUFFER_BYTES);
        let connection = Connection { stream: Box::new(server), origin: origin.clone() };
        tokio::spawn(serve_connection(connection, routes.clone()));
        Ok(Box::new(client))
    })
}

async fn accept_connections(listener: &Listener, routes: &watch::Receiver<Routes>) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        let accepted = retry::until_ok(
            retry::every(ACCEPT_RETRY_PAUSE),
            || listener.accept(),
            |error| tracing::warn!("cannot accept an API connection: {error}"),
        )
        .await;
        connections.spawn(handshake_and_serve(accepted, routes.clone()));
        // The set keeps each task that has ended until it is joined.
        while connections.try_join_next().is_some() {}
    }
}

async fn handshake_and_serve(accepted: Accepted, routes: watch::Receiver<Routes>) {
    // Only a daemon's service is served on sockets.
    let Some(daemon) = routes.borrow().service.daemon.clone() else { return };
    // This is read first, because the handshake goes by the authorities that are trusted now.
    let retired_before = last_retirement(&daemon);
    match accepted.handshake(&daemon).await {
        Ok(connection) if matches!(connection.origin, Origin::Tls { host: Some(_) }) => {
            tokio::select! {
                () = serve_connection(connection, routes.clone()) => {}
                () = wait_for_retirement(retired_before, routes) => {}
            }
        }
        Ok(connection) => serve_connection(connection, routes).await,
        Err(error) => tracing::debug!("an API connection did not begin: {error}"),
    }
}

/// The step in which this host has dropped an authority, if that is the last that it has taken.
fn last_retirement(daemon: &Daemon) -> Option<RotationPosition> {
    let position = daemon.rotation.borrow().as_ref()?.position;
    (position.step == RotationStep::Retire).then_some(position)
}

/// Returns when this host has dropped an authority. That may have signed the certificate of a
/// connection which is open, so every host must show its own again.
async fn wait_for_retirement(
    before: Option<RotationPosition>,
    mut routes: watch::Receiver<Routes>,
) {
    loop {
        let Some(daemon) = routes.borrow_and_update().service.daemon.clone() else { return };
        let mut rotation = daemon.rotation.clone();
        rotation.mark_unchanged();
        if last_retirement(&daemon) > before {
            return;
        }
        tokio::select! {
            Ok(()) = rotation.changed() => {}
            // A reload brings another daemon's channels.
            Ok(()) = routes.changed() => {}
            else => return,
        }
    }
}

async fn serve_connection(connection: Connection, routes: watch::Receiver<Routes>) {
    let Connection { stream, origin } = connection;
    let (authentication_sender, authentication) = watch::channel(match origin {
        Origin::Local { .. } | Origin::InsecureTcp { .. } => Authentication::ByOrigin,
        Origin::PlainTcp | Origin::Tls { .. } | Origin::Console => Authentication::Anonymous,
    });
    let expiry = wait_for_expiry(origin.clone(), authentication, routes.clone());
    let handler = tower::service_fn(move |request: Request<_>| {
        let current = routes.borrow().clone();
        current.handle(request.map(Body::new), origin.clone(), authentication_sender.clone())
    });

    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().timer(TokioTimer::new());
    server.http2().timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL);
    let serving = server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(handler));
    tokio::select! {
        outcome = serving => if let Err(error) = outcome {
            tracing::debug!("an API connection failed: {error}");
        },
        () = expiry => {}
    }
}

/// Returns when the connection must be closed, so that no stream outlasts its credential.
async fn wait_for_expiry(
    origin: Origin,
    authentication: watch::Receiver<Authentication>,
    routes: watch::Receiver<Routes>,
) {
    let opened = Instant::now();
    loop {
        sleep(REAUTHENTICATION_INTERVAL).await;
        let latest = authentication.borrow().clone();
        let has_expired = match latest {
            Authentication::Anonymous => opened.elapsed() > ANONYMOUS_CONNECTION_LIMIT,
            Authentication::ByOrigin => false,
            Authentication::ByToken(token) => {
                let service = routes.borrow().service.clone();
                // An etcd that cannot be reached says nothing about the token.
                let outcome = service.identify(&origin, &token).await;
                outcome.is_err_and(|error| error.kind() == ErrorKind::Unauthenticated)
            }
        };
        if has_expired {
            return;
        }
    }
}
