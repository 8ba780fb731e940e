//! Authorizes each request, and hands it to gRPC or to the HTTP API.

use std::convert::Infallible;
use std::num::NonZeroU16;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{HeaderMap, HeaderName, Request, header};
use axum::response::{IntoResponse, Response};
use fleet_console::SignedIn;
use fleet_proto::MAX_REQUEST_BYTES;
use fleet_proto::v1::fleet_server::{FleetServer, SERVICE_NAME};
use fleet_proto::v1::hosts_server::{self, HostsServer};
use fleet_proto::workers::workers_server::{self, WorkersServer};
use tokio::sync::watch;
use tonic::Status;
use tower::ServiceExt;

use crate::access::{CONSOLE_PATH, Origin};
use crate::error::ApiError;
use crate::grpc::GrpcApi;
use crate::host::HostsApi;
use crate::http::HttpError;
use crate::service::Service;
use crate::workers::WorkersApi;

/// How long, and how much of, the body of a refused request is read before it is answered.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_DISCARDED_BYTES: usize = 64 * 1024;

/// The routes of both protocols, under one configuration.
#[derive(Clone)]
pub struct Routes {
    router: Router,
    /// It authenticates browsers itself, and makes its calls to the API as they.
    pub(super) console: Option<Router>,
    pub(super) service: Service,
}

/// What the latest caller on a connection has proved, which decides how long that stays open.
#[derive(Clone)]
pub(super) enum Authentication {
    Anonymous,
    /// The connection itself has proved who is calling.
    ByOrigin,
    ByToken(String),
}

impl Routes {
    /// `page_size` is the length of a page of the HTTP API's listings.
    pub(super) fn without_console(service: Service, page_size: NonZeroU16) -> Self {
        let Self { router, service, console } = Self::grpc_only(service);
        let workers = WorkersServer::new(WorkersApi::new(&service))
            .max_decoding_message_size(MAX_REQUEST_BYTES);
        let hosts = HostsServer::new(HostsApi(service.clone()))
            .max_decoding_message_size(MAX_REQUEST_BYTES);
        let router = router
            .merge(crate::http::router(service.clone(), page_size))
            .route_service(&format!("/{}/{{method}}", workers_server::SERVICE_NAME), workers)
            .route_service(&format!("/{}/{{method}}", hosts_server::SERVICE_NAME), hosts);
        Self { router, service, console }
    }

    pub(super) fn grpc_only(service: Service) -> Self {
        let api = GrpcApi { service: service.clone() };
        let server = FleetServer::new(api).max_decoding_message_size(MAX_REQUEST_BYTES);
        let router = Router::new().route_service(&format!("/{SERVICE_NAME}/{{method}}"), server);
        Self { router, service, console: None }
    }

    /// Answers one request, and tells the connection what its caller has proved.
    pub(super) async fn handle(
        self,
        request: Request<Body>,
        origin: Origin,
        authentication: watch::Sender<Authentication>,
    ) -> Result<Response, Infallible> {
        if let (Some(console), Origin::Tls { .. }) = (self.console, &origin)
            && is_for_console(request.uri().path())
        {
            let response = console.oneshot(request).await?;
            // Its streams end with their calls to the API, so this connection needs no check.
            if response.extensions().get::<SignedIn>().is_some() {
                authentication.send_replace(Authentication::ByOrigin);
            }
            return Ok(response);
        }

        let (head, body) = request.into_parts();
        // A token counts only where nobody else can have read it.
        let token = match origin {
            Origin::Tls { .. } | Origin::Console => bearer_token(&head.headers),
            _ => None,
        };
        let path = head.uri.path();
        let caller = match self.service.authorize(&origin, &head.method, path, token).await {
            Ok(caller) => caller,
            Err(error) => return Ok(refuse(&head.headers, body, error).await),
        };
        if !caller.is_anonymous() {
            authentication.send_replace(match token {
                Some(token) => Authentication::ByToken(token.into()),
                None => Authentication::ByOrigin,
            });
        }
        caller.scope(self.router.oneshot(Request::from_parts(head, body))).await
    }
}

fn is_for_console(path: &str) -> bool {
    path.starts_with(CONSOLE_PATH) || path == CONSOLE_PATH.trim_end_matches('/')
}

fn header_text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header_text(headers, header::AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// Answers a request that is not authorized, in the protocol that it came in.
async fn refuse(headers: &HeaderMap, body: Body, error: ApiError) -> Response {
    // Some clients lose an answer that comes while they are still sending. A body that is too long
    // or too slow changes nothing about the answer.
    let _discarded =
        tokio::time::timeout(DISCARD_TIMEOUT, to_bytes(body, MAX_DISCARDED_BYTES)).await;
    let content_type = header_text(headers, header::CONTENT_TYPE).unwrap_or_default();
    if content_type.starts_with("application/grpc") {
        Status::from(error).into_http()
    } else {
        HttpError::from(error).into_response()
    }
}
