//! Serving the API on sockets.

use std::convert::Infallible;
use std::io;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use fleet_proto::MAX_REQUEST_BYTES;
use fleet_proto::v1::fleet_server::{FleetServer, SERVICE_NAME};
use fleet_registry::{Dialer, Registry, Stream};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tower::ServiceExt;

use crate::Service;
use crate::grpc::Grpc;

const PING_INTERVAL: Duration = Duration::from_secs(30);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

pub enum Listener {
    Unix(UnixListener),
    Tcp(TcpListener),
}

impl Listener {
    async fn accept(&self) -> io::Result<Box<dyn Stream>> {
        match self {
            Self::Unix(listener) => Ok(Box::new(listener.accept().await?.0)),
            Self::Tcp(listener) => {
                let (stream, _) = listener.accept().await?;
                stream.set_nodelay(true)?;
                Ok(Box::new(stream))
            }
        }
    }
}

fn grpc_routes(service: Service) -> Router {
    let grpc = FleetServer::new(Grpc(service)).max_decoding_message_size(MAX_REQUEST_BYTES);
    Router::new().route_service(&format!("/{SERVICE_NAME}/{{method}}"), grpc)
}

/// The gRPC API inside a client, straight on etcd, so that one code path serves both drivers.
pub fn in_process(registry: Registry) -> Dialer {
    const BUFFER_BYTES: usize = 64 * 1024;
    let router = grpc_routes(Service::without_daemon(registry));
    Arc::new(move |_| {
        let (client, server) = tokio::io::duplex(BUFFER_BYTES);
        tokio::spawn(converse(Box::new(server), router.clone()));
        Ok(Box::new(client))
    })
}

/// The routes of both protocols, under one configuration.
#[derive(Clone)]
pub struct Routes(Router);

impl Routes {
    pub fn new(service: Service, page_size: NonZeroU16) -> Self {
        Self(grpc_routes(service.clone()).merge(crate::http::routes(service, page_size)))
    }
}

/// Serves until it is dropped, which also closes its connections. Each request takes the routes of
/// its moment, so a reload breaks off none.
pub async fn serve(routes: watch::Receiver<Routes>, listeners: &[Listener]) -> Infallible {
    let current =
        tower::service_fn(move |request: Request| routes.borrow().0.clone().oneshot(request));
    let router = Router::new().fallback_service(current);
    let each = listeners.iter().map(|listener| accept_forever(listener, &router));
    futures_util::future::join_all(each).await;
    std::future::pending().await
}

async fn accept_forever(listener: &Listener, router: &Router) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok(stream) => drop(connections.spawn(converse(stream, router.clone()))),
            Err(error) => {
                tracing::warn!("cannot accept an API connection: {error}");
                tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            }
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn converse(stream: Box<dyn Stream>, router: Router) {
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().timer(TokioTimer::new());
    server.http2().timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL);
    let service = TowerToHyperService::new(router);
    if let Err(error) = server.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!("an API connection failed: {error}");
    }
}
