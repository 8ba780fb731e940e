//! The routes of the HTTP API.

use std::num::NonZeroU16;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, any, get};

use super::error::HttpError;
use super::recent_stops::RecentStops;
use super::state::HttpApi;
use super::{discovery, machines, metrics, probes, services, unit_states, units};
use crate::service::Service;

/// fleet served the same API under both.
const PREFIXES: [&str; 2] = ["/fleet/v1", "/v1-alpha"];
const SERVER_HEADER: &str = concat!("fleetd/", env!("CARGO_PKG_VERSION"));

pub(crate) fn router(service: Service, page_size: NonZeroU16) -> Router {
    let api = HttpApi { service: service.clone(), page_size, recent_stops: RecentStops::default() };
    let mut router = Router::new().route("/", any(method_not_allowed));
    for prefix in PREFIXES {
        for (path, handlers) in resources() {
            router = router.route(&format!("{prefix}{path}"), handlers);
        }
    }
    let router = router.fallback(not_found).layer(from_fn_with_state(api.clone(), require_joined));
    // The probes come after that layer, because they must answer while the daemon has not joined.
    router.with_state(api).merge(probes::router(service.clone())).merge(metrics::router(service))
}

/// The paths under a prefix, with their handlers.
fn resources() -> [(&'static str, MethodRouter<HttpApi>); 9] {
    let unit = get(units::get).put(units::put).delete(units::delete);
    let machines = get(machines::list).patch(machines::patch);
    [
        ("", any(method_not_allowed)),
        ("/units", get(units::list).fallback(method_not_allowed)),
        ("/units/{name}", unit.fallback(method_not_allowed)),
        ("/state", get(unit_states::list).fallback(method_not_allowed)),
        ("/state/{name}", get(unit_states::get).fallback(method_not_allowed)),
        ("/machines", machines.fallback(method_not_allowed)),
        ("/services/prometheus", get(services::prometheus).fallback(method_not_allowed)),
        ("/services/traefik", get(services::traefik).fallback(method_not_allowed)),
        ("/discovery", get(discovery::get).fallback(bad_request)),
    ]
}

/// Refuses every request while the daemon is no part of the cluster, and names the server.
async fn require_joined(State(api): State<HttpApi>, request: Request, next: Next) -> Response {
    let mut response = match api.service.check_joined().await {
        Ok(()) => next.run(request).await,
        Err(error) => HttpError::from(error).into_response(),
    };
    response.headers_mut().insert(header::SERVER, HeaderValue::from_static(SERVER_HEADER));
    response
}

async fn method_not_allowed() -> HttpError {
    HttpError::new(StatusCode::METHOD_NOT_ALLOWED, "")
}

async fn not_found() -> HttpError {
    HttpError::new(StatusCode::NOT_FOUND, "")
}

async fn bad_request() -> HttpError {
    HttpError::bad_request("")
}
