//! `/healthz`, `/readyz` and `/metrics`. None of them asks etcd, so they answer while it is down.

use std::sync::{Mutex, PoisonError};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use fleet_pki::Validity;
use fleet_registry::metrics::{CONTENT_TYPE, METRICS};

use crate::access::Caller;
use crate::doctor::CertificateFile;
use crate::service::Service;

/// A scrape clears and recounts shared gauges, so two at once would count units twice.
static SCRAPE_LOCK: Mutex<()> = Mutex::new(());

pub(super) fn router(service: Service) -> Router {
    Router::new()
        .route("/healthz", get(liveness))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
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

async fn metrics(State(service): State<Service>) -> Response {
    let _guard = SCRAPE_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    update_gauges(&service);
    match METRICS.encode() {
        Ok(text) => ([(header::CONTENT_TYPE, CONTENT_TYPE)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

/// Sets the gauges that are worked out only when someone asks for them.
fn update_gauges(service: &Service) {
    METRICS.agent_units.clear();
    if let Some(daemon) = &service.daemon {
        let is_ready = daemon.not_ready_reason().is_none();
        METRICS.ready.set(is_ready.into());
        if let Some(reports) = &*daemon.reports.borrow() {
            for status in reports.units.values() {
                METRICS.agent_units.of(status.phase.word()).inc();
            }
        }
    }
    for CertificateFile { kind, path } in service.certificate_files() {
        // A certificate that cannot be read is as good as expired.
        let expiry = Validity::of(&path).map_or(0, |validity| validity.until as i64);
        METRICS.certificate_expiry.of(kind.label()).set(expiry);
    }
}
