//! The instances of services, in the formats that Prometheus and Traefik poll for.
//!
//! Both take an empty answer at its word, so a listing with a damaged record is an error.

use std::net::SocketAddr;

use axum::extract::State;
use axum::http::{Uri, header};
use axum::response::IntoResponse;
use fleet_model::{CopyId, Endpoint, PortName, ServiceName, instances};
use fleet_registry::Scope;
use serde_json::{Map, Value, json};

use super::error::{HttpError, HttpResult, check_complete};
use super::page::query_values;
use super::state::HttpApi;
use crate::services::by_service;

/// One port of one instance.
struct Target {
    service: ServiceName,
    port: PortName,
    address: SocketAddr,
    copy: CopyId,
    endpoint: Endpoint,
}

/// Answers Prometheus's `http_sd_configs`. With `all=true`, it lists those that are not ready too.
pub(super) async fn prometheus(State(api): State<HttpApi>, uri: Uri) -> HttpResult {
    let all = query_values(&uri, "all").pop().map_or(Ok(false), |value| value.parse());
    let lists_all = all.map_err(|_| HttpError::bad_request("all must be true or false"))?;
    let mut targets = targets(&api, &uri).await?;
    targets.retain(|target| lists_all || target.endpoint.is_ready());
    let group = |target: &Target| json!({"targets": [target.address], "labels": labels(target)});
    respond(&targets.iter().map(group).collect())
}

/// Answers Traefik's HTTP provider, with a service `NAME-PORT` for each port of each service.
///
/// A service with no ready instance is listed with no servers, so that its routers stay valid.
pub(super) async fn traefik(State(api): State<HttpApi>, uri: Uri) -> HttpResult {
    let mut targets = targets(&api, &uri).await?;
    targets.sort_by(|one, other| (&one.service, &one.port).cmp(&(&other.service, &other.port)));
    let mut http = Map::new();
    let mut tcp = Map::new();
    for same in
        targets.chunk_by(|one, other| one.service == other.service && one.port == other.port)
    {
        let name = format!("{}-{}", same[0].service, same[0].port);
        let ready = || same.iter().filter(|target| target.endpoint.is_ready());
        let balancer = |servers: Value| json!({"loadBalancer": {"servers": servers}});
        let urls = ready().map(|target| json!({"url": format!("http://{}", target.address)}));
        http.insert(name.clone(), balancer(urls.collect()));
        tcp.insert(name, balancer(ready().map(|it| json!({"address": it.address})).collect()));
    }
    // Traefik refuses a section that is empty.
    if http.is_empty() {
        return respond(&json!({}));
    }
    respond(&json!({"http": {"services": http}, "tcp": {"services": tcp}}))
}

/// The targets that the parameters `service` and `port` select. Each may be repeated.
async fn targets(api: &HttpApi, uri: &Uri) -> Result<Vec<Target>, HttpError> {
    // A mistyped filter would otherwise select everything.
    let mut parameters = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    if parameters.any(|(key, _)| !["service", "port", "all"].contains(&&*key)) {
        return Err(HttpError::bad_request("the parameters are service, port and all"));
    }
    let records = api.service.view(&Scope::Services).await?;
    check_complete(&records.damage())?;
    let services = query_values(uri, "service");
    let ports = query_values(uri, "port");
    let selects = |filter: &[String], name: String| filter.is_empty() || filter.contains(&name);

    let mut targets = Vec::new();
    for (service, endpoints) in by_service(&records, None) {
        for (copy, endpoint) in instances(&endpoints) {
            targets.extend(endpoint.ports.iter().map(|(port, &number)| Target {
                service: service.clone(),
                port: port.clone(),
                address: SocketAddr::new(endpoint.address, number),
                copy: copy.clone(),
                endpoint: endpoint.clone(),
            }));
        }
    }
    targets.retain(|it| {
        selects(&services, it.service.to_string()) && selects(&ports, it.port.to_string())
    });
    Ok(targets)
}

fn labels(Target { service, port, copy, endpoint, .. }: &Target) -> Map<String, Value> {
    let mut labels = Map::new();
    let mut add = |name: &str, value: String| {
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        labels.insert(format!("__meta_fleet_{name}"), value.into());
    };
    add("service", service.to_string());
    add("port", port.to_string());
    add("unit", copy.unit.to_string());
    add("machine", copy.machine.to_string());
    add("ready", endpoint.is_ready().to_string());
    for (key, value) in &endpoint.metadata {
        add(&format!("metadata_{key}"), value.clone());
    }
    labels
}

/// Unlike fleet's own resources, these keep their empty lists.
fn respond(body: &Value) -> HttpResult {
    Ok(([(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response())
}
