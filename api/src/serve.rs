//! Serving the API on sockets.

use std::convert::Infallible;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{Request, header};
use axum::response::{IntoResponse, Response};
use fleet_client::{Dialer, Stream};
use fleet_proto::MAX_REQUEST_BYTES;
use fleet_proto::v1::fleet_server::{FleetServer, SERVICE_NAME};
use fleet_registry::Registry;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;
use tower::ServiceExt;

use crate::access::Origin;
use crate::error::ApiError;
use crate::grpc::Grpc;
use crate::http::Failure;
use crate::listener::user_name;
use crate::{Listener, Service};

const PING_INTERVAL: Duration = Duration::from_secs(30);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
const DRAINED_BYTES: usize = 64 * 1024;
const RECHECK_INTERVAL: Duration = Duration::from_secs(5);
/// How long a connection is kept on which nobody has proved who they are.
const STRANGERS_STAY: Duration = Duration::from_secs(60);

/// The gRPC API inside a client, straight on etcd, so that one code path serves both drivers.
pub fn in_process(registry: Registry) -> Dialer {
    const BUFFER_BYTES: usize = 64 * 1024;
    let routes = watch::channel(Routes::grpc(Service::without_daemon(registry))).1;
    let origin =
        Origin::Local(format!("{} with the etcd driver", user_name(nix::unistd::getuid())));
    Arc::new(move |_| {
        let (client, server) = tokio::io::duplex(BUFFER_BYTES);
        tokio::spawn(converse(Box::new(server), origin.clone(), routes.clone()));
        Ok(Box::new(client))
    })
}

/// The routes of both protocols, under one configuration.
#[derive(Clone)]
pub struct Routes {
    router: Router,
    service: Service,
}

/// What the requests on one connection have proved.
#[derive(Clone, Default)]
struct Proof {
    is_known: bool,
    token: Option<String>,
}

impl Routes {
    pub fn new(service: Service, page_size: NonZeroU16) -> Self {
        let Self { router, service } = Self::grpc(service);
        Self { router: router.merge(crate::http::routes(service.clone(), page_size)), service }
    }

    fn grpc(service: Service) -> Self {
        let grpc =
            FleetServer::new(Grpc(service.clone())).max_decoding_message_size(MAX_REQUEST_BYTES);
        Self {
            router: Router::new().route_service(&format!("/{SERVICE_NAME}/{{method}}"), grpc),
            service,
        }
    }

    async fn answer(
        self,
        request: Request<Body>,
        origin: Origin,
        proof: watch::Sender<Proof>,
    ) -> Result<Response, Infallible> {
        let (head, body) = request.into_parts();
        let header =
            |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let bearer = header(header::AUTHORIZATION)
            .split_once(' ')
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let token =
            bearer.map(|(_, token)| token.trim()).filter(|_| matches!(origin, Origin::Tls { .. }));
        match self.service.admit(&origin, &head.method, head.uri.path(), token).await {
            Ok(caller) => {
                if !caller.name.is_empty() {
                    proof.send_replace(Proof { is_known: true, token: token.map(Into::into) });
                }
                caller.serve(self.router.oneshot(Request::from_parts(head, body))).await
            }
            Err(refusal) => {
                // Some clients lose an answer that comes while they are still sending.
                _ = timeout(DRAIN_TIMEOUT, to_bytes(body, DRAINED_BYTES)).await;
                Ok(match header(header::CONTENT_TYPE).starts_with("application/grpc") {
                    true => Status::from(refusal).into_http(),
                    false => Failure::from(refusal).into_response(),
                })
            }
        }
    }
}

/// Serves until it is dropped, which also closes its connections. Each request takes the routes of
/// its moment, so a reload breaks off none.
pub async fn serve(routes: watch::Receiver<Routes>, listeners: &[Listener]) -> Infallible {
    let each = listeners.iter().map(|listener| accept_forever(listener, &routes));
    futures_util::future::join_all(each).await;
    std::future::pending().await
}

async fn accept_forever(listener: &Listener, routes: &watch::Receiver<Routes>) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok(arrival) => {
                let (service, routes) = (routes.borrow().service.clone(), routes.clone());
                connections.spawn(async move {
                    match arrival.greet(&service).await {
                        Ok((stream, origin)) => converse(stream, origin, routes).await,
                        Err(error) => tracing::debug!("an API connection did not begin: {error}"),
                    }
                });
            }
            Err(error) => {
                tracing::warn!("cannot accept an API connection: {error}");
                sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            }
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn converse(stream: Box<dyn Stream>, origin: Origin, routes: watch::Receiver<Routes>) {
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().timer(TokioTimer::new());
    server.http2().timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL);
    let is_known = matches!(origin, Origin::Local(_) | Origin::Open(_));
    let (sender, proof) = watch::channel(Proof { is_known, token: None });
    let current = routes.clone();
    let service = tower::service_fn(move |request: Request<_>| {
        current.borrow().clone().answer(request.map(Body::new), origin.clone(), sender.clone())
    });
    let connection =
        server.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
    tokio::select! {
        ended = connection => if let Err(error) = ended {
            tracing::debug!("an API connection failed: {error}");
        },
        () = welcome(proof, routes) => {}
    }
}

/// Ends when the caller's welcome does, so that no stream outlasts its credential.
async fn welcome(proof: watch::Receiver<Proof>, routes: watch::Receiver<Routes>) {
    let since = Instant::now();
    loop {
        sleep(RECHECK_INTERVAL).await;
        let (Proof { is_known, token }, service) =
            (proof.borrow().clone(), routes.borrow().service.clone());
        let is_over = match token {
            Some(token) => matches!(service.authenticate(&token).await, Err(ApiError::Unknown(_))),
            None => !is_known && since.elapsed() > STRANGERS_STAY,
        };
        if is_over {
            return;
        }
    }
}
