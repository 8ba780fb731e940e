//! Describes the daemon's state as JSON, for SIGUSR1.

use fleet_link::{Registration, Reports, SessionState};
use fleet_model::UnitStatus;
use serde_json::{Map, Value, json};

/// `reports` is absent until the agent has read its assignments.
pub fn state(
    registration: &Registration,
    session: &SessionState,
    reports: Option<&Reports>,
) -> Value {
    let statuses = reports.into_iter().flat_map(|reports| &reports.units);
    let units: Map<_, _> =
        statuses.map(|(name, status)| (name.to_string(), unit(status))).collect();
    json!({
        "machine": registration.id.as_str(),
        "metadata": registration.presence.metadata,
        "resources": registration.presence.resources.to_pairs(),
        "registered": session.id().is_some(),
        "units": units,
    })
}

fn unit(status: &UnitStatus) -> Value {
    let installed = status.installed.as_ref();
    json!({
        "report": status.to_string(),
        "hash": installed.map(|(version, _)| version.to_string()),
        "active": installed.map(|(_, systemd)| &systemd.active),
    })
}
