//! `/healthz` and `/readyz`. Neither asks etcd, so they answer while it is down.

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;

use crate::access::Caller;
use crate::service::Service;

pub(super) fn router(service: Service) -> Router {
    Router::new()
        .route("/healthz", get(liveness))
        .route("/readyz", get(readiness))
        .with_state(service)
}

async fn liveness() -> &'static str {
    "ok\n"
}

async fn readiness(State(service): State<Service>) -> (StatusCode, String) {
    let Some(reason) = service.daemon.and_then(|daemon| daemon.not_ready_reason()) else {
        return (StatusCode::OK, "ok\n".into());
    };
    // The reason names hosts, and anyone may ask this.
    let body = if Caller::current().is_anonymous() {
        "not ready\n".into()
    } else {
        format!("not ready: {reason}\n")
    };
    (StatusCode::SERVICE_UNAVAILABLE, body)
}
