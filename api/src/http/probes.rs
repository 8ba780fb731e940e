//! `/healthz`, `/readyz` and `/metrics`. None of them asks etcd.

use std::sync::{Mutex, PoisonError};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use fleet_pki::Validity;
use fleet_registry::metrics::{CONTENT_TYPE, METRICS};

use crate::Service;
use crate::access::Caller;

pub(super) fn routes(service: Service) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(service)
}

async fn ready(State(service): State<Service>) -> (StatusCode, String) {
    match service.daemon.and_then(|daemon| daemon.unreadiness()) {
        None => (StatusCode::OK, "ok\n".into()),
        // The cause names hosts, and anyone may ask this.
        Some(_) if Caller::current().name.is_empty() => {
            (StatusCode::SERVICE_UNAVAILABLE, "not ready\n".into())
        }
        Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {cause}\n")),
    }
}

async fn metrics(State(service): State<Service>) -> Response {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    METRICS.agent_units.clear();
    if let Some(daemon) = &service.daemon {
        METRICS.ready.set(daemon.unreadiness().is_none().into());
        for status in daemon.reports.borrow().iter().flat_map(|reports| reports.units.values()) {
            METRICS.agent_units.of(status.phase.word()).inc();
        }
    }
    for (what, file) in service.certificates() {
        // One that cannot be read is as good as expired.
        METRICS
            .certificate_expiry
            .of(what)
            .set(Validity::of(&file).map_or(0, |validity| validity.until as i64));
    }
    match METRICS.encode() {
        Ok(text) => ([(header::CONTENT_TYPE, CONTENT_TYPE)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
