//! A live machine, put together from its records.

use super::condition::MachineCondition;
use super::id::MachineId;
use super::metadata::Metadata;
use super::records::{Availability, MachineSettings, Presence};
use crate::feature_level::FeatureLevel;
use crate::quadlet::podman::PodmanVersion;
use crate::resources::amounts::Resources;

/// A machine as scheduling sees it. `admission/feasibility.rs` says which units it suits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    pub id: MachineId,
    pub hostname: String,
    /// This is its configured metadata, with operators' changes applied.
    pub metadata: Metadata,
    /// On a worker, this is the part of the metadata that operators have set, and so that the machine
    /// cannot have made up. It is empty on any other machine, which therefore gets no confined unit.
    pub granted_metadata: Metadata,
    /// These are what it offers in all, whatever is reserved.
    pub resources: Resources,
    pub availability: Availability,
    /// This says why it is not acting on its assignments, by its own report.
    pub condition: Option<MachineCondition>,
    pub feature_level: FeatureLevel,
    /// This is the version of the host's Podman, if that has Quadlet.
    pub podman: Option<PodmanVersion>,
}

impl Machine {
    /// Combines what the daemon says with what operators have set. It has no condition yet.
    pub fn new(id: MachineId, presence: &Presence, settings: Option<&MachineSettings>) -> Self {
        let mut machine = Self {
            id,
            hostname: presence.hostname.clone(),
            metadata: presence.metadata.clone(),
            granted_metadata: Metadata::new(),
            resources: presence.resources.clone(),
            availability: Availability::Open,
            condition: None,
            feature_level: presence.feature_level,
            podman: presence.podman,
        };
        if let Some(settings) = settings {
            machine.apply(settings);
            if presence.is_worker {
                machine.granted_metadata = settings.given_metadata();
            }
        }
        machine
    }

    fn apply(&mut self, settings: &MachineSettings) {
        self.availability = settings.availability();
        for (key, value) in &settings.metadata {
            match value {
                Some(value) => self.metadata.insert(key.clone(), value.clone()),
                None => self.metadata.remove(key),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn metadata(pairs: &[(&str, &str)]) -> Metadata {
        pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
    }

    #[test]
    fn settings_override_and_hide_configured_metadata() {
        let configured = metadata(&[("az", "a"), ("disk", "ssd"), ("role", "web")]);
        let presence = Presence { metadata: configured, ..Presence::default() };
        let mut settings = MachineSettings::default();
        settings.metadata.insert("az".into(), Some("b".into()));
        settings.metadata.insert("disk".into(), None);

        let machine = Machine::new("m".parse().unwrap(), &presence, Some(&settings));
        assert_eq!(machine.metadata, metadata(&[("az", "b"), ("role", "web")]));
    }
}
