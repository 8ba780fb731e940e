//! A machine's presence, settings and condition.

use fleet_model::{
    FeatureLevel, MachineCondition, MachineSettings, OperationId, Presence, Resources,
};

use crate::fields::{DecodeError, format_optional, meaning, number, parse_optional};
use crate::records as pb;

pub fn encode_presence(presence: &Presence) -> pb::Presence {
    pb::Presence {
        hostname: presence.hostname.clone(),
        public_ip: format_optional(presence.public_ip),
        metadata: presence.metadata.clone(),
        resources: presence.resources.to_pairs(),
        version: presence.version.clone(),
        instance: presence.instance.clone(),
        serves_logs: presence.serves_logs,
        worker: presence.is_worker,
        feature_level: presence.feature_level.number(),
        podman: format_optional(presence.podman),
    }
}

pub fn decode_presence(stored: pb::Presence) -> Result<Presence, DecodeError> {
    let amounts = stored.resources.iter().map(|(name, amount)| (&**name, &**amount));
    Ok(Presence {
        hostname: stored.hostname,
        public_ip: parse_optional(&stored.public_ip)?,
        metadata: stored.metadata,
        resources: Resources::from_pairs(amounts)?,
        version: stored.version,
        instance: stored.instance,
        serves_logs: stored.serves_logs,
        is_worker: stored.worker,
        feature_level: FeatureLevel::from_stored(stored.feature_level),
        podman: parse_optional(&stored.podman)?,
    })
}

pub fn encode_settings(settings: &MachineSettings) -> pb::MachineSettings {
    let metadata = settings.metadata.iter();
    let metadata = metadata.map(|(key, value)| (key.clone(), value.clone().unwrap_or_default()));
    pb::MachineSettings {
        metadata: metadata.collect(),
        cordoned: settings.cordoned,
        drained_by: settings.drained_by.map_or(0, |id| id.0),
    }
}

pub fn decode_settings(stored: pb::MachineSettings) -> Result<MachineSettings, DecodeError> {
    let unless_empty = |value: String| (!value.is_empty()).then_some(value);
    let metadata = stored.metadata.into_iter().map(|(key, value)| (key, unless_empty(value)));
    Ok(MachineSettings {
        metadata: metadata.collect(),
        cordoned: stored.cordoned,
        drained_by: (stored.drained_by > 0).then_some(OperationId(stored.drained_by)),
    })
}

const CONDITIONS: [(MachineCondition, pb::trouble::Kind); 6] = [
    (MachineCondition::Stalled, pb::trouble::Kind::Stalled),
    (MachineCondition::DiskFull, pb::trouble::Kind::DiskFull),
    (MachineCondition::NoOrders, pb::trouble::Kind::NoOrders),
    (MachineCondition::NoSystemd, pb::trouble::Kind::NoSystemd),
    (MachineCondition::OtherCluster, pb::trouble::Kind::OtherCluster),
    (MachineCondition::Rewound, pb::trouble::Kind::Rewound),
];

pub fn encode_condition(condition: &MachineCondition) -> pb::Trouble {
    pb::Trouble { kind: number(&CONDITIONS, *condition) }
}

pub fn decode_condition(stored: pb::Trouble) -> Result<MachineCondition, DecodeError> {
    Ok(meaning(&CONDITIONS, stored.kind)?)
}
