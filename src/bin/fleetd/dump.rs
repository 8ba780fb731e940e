//! The daemon's state as JSON, for SIGUSR1.

use fleet_link::SessionState;
use fleet_link::{Registration, Reports};

use serde_json::{Map, Value, json};

pub fn state(member: &Registration, standing: &SessionState, reports: Option<&Reports>) -> Value {
    let units = reports.into_iter().flat_map(|reports| &reports.units).map(|(name, status)| {
        let (hash, systemd) = status.installed.clone().unzip();
        let unit = json!({
            "report": status.to_string(),
            "hash": hash.map(|hash| hash.to_string()),
            "active": systemd.map(|state| state.active),
        });
        (name.to_string(), unit)
    });
    json!({
        "machine": member.id.as_str(),
        "metadata": member.presence.metadata,
        "resources": member.presence.resources.to_pairs(),
        "registered": standing.id().is_some(),
        "units": units.collect::<Map<_, _>>(),
    })
}
