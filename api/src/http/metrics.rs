//! `/metrics`, and the routes through which a control host serves every machine's metrics.

use std::collections::BTreeSet;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use fleet_model::MachineId;
use fleet_registry::Scope;
use fleet_registry::metrics::CONTENT_TYPE;
use serde_json::{Value, json};

use super::error::{HttpError, HttpResult, check_complete};
use crate::error::ApiError;
use crate::host::scrape;
use crate::service::Service;

pub(super) fn router(service: Service) -> Router {
    Router::new()
        .route("/metrics", get(own))
        .route("/metrics/targets", get(targets))
        .route("/metrics/machines/{id}", get(of_machine))
        .with_state(service)
}

/// This does not ask etcd, so it answers while that is down.
async fn own(State(service): State<Service>) -> HttpResult {
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], scrape(&service).await?).into_response())
}

async fn of_machine(State(service): State<Service>, Path(id): Path<String>) -> HttpResult {
    let id: MachineId = id.parse().map_err(ApiError::from)?;
    let records = service.view(&Scope::Machines).await?;
    if records.known_machines().all(|(known, _)| *known != id) {
        return Err(ApiError::NotFound(format!("no machine has the ID {id}")).into());
    }
    let text = async { service.host(&records, &id)?.scrape().await }.await;
    let text = text.map_err(|error| HttpError::new(StatusCode::BAD_GATEWAY, error))?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text).into_response())
}

/// Answers Prometheus's `http_sd_configs` with a target for each machine, at the address that was
/// asked. A machine that has joined and is away stays listed, so that it shows as down.
async fn targets(State(service): State<Service>, request: Request) -> HttpResult {
    let host = request.headers().get(header::HOST).and_then(|it| it.to_str().ok());
    let address = request.uri().authority().map(|it| it.as_str()).or(host);
    let address = address.ok_or_else(|| HttpError::bad_request("the request names no host"))?;
    let machines = service.view(&Scope::Machines).await?;
    let access = service.view(&Scope::Access).await?;
    check_complete(&machines.damage())?;

    let enrolled = access.enrolments().map(|(id, _)| id);
    let ids: BTreeSet<_> = enrolled.chain(service.daemon.iter().map(|it| &it.machine)).collect();
    let groups = ids.into_iter().map(|id| {
        let alive = machines.presence(id).map(|presence| &presence.hostname);
        let hostname = alive.or_else(|| Some(&access.enrolment(id).ok()??.hostname));
        json!({"targets": [address], "labels": {
            "__metrics_path__": format!("/metrics/machines/{id}"),
            "instance": hostname.map_or(id.short(), String::as_str),
            "machine": id,
        }})
    });
    let body = groups.collect::<Value>().to_string();
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}
