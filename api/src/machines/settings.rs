//! What operators set: machines' metadata and cordons, and the cluster's headroom.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{
    Event, FailureDomain, InvalidName, MachineId, MachineSettings, Metadata, MetadataChange,
};
use fleet_proto::v1 as pb;
use fleet_registry::{Audit, Records, Scope};

use crate::conflict::retry_on_conflict;
use crate::error::ApiError;
use crate::events::{audit, log};
use crate::service::Service;

type SettingsByMachine = BTreeMap<MachineId, MachineSettings>;

/// Whether a machine is closed to new regular units.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cordon {
    On,
    Off,
}

pub(crate) fn parse_metadata_change(
    change: pb::MetadataChange,
) -> Result<MetadataChange, InvalidName> {
    MetadataChange::new(&change.machine, &change.key, change.value)
}

impl Service {
    pub(crate) async fn set_metadata(&self, changes: &[MetadataChange]) -> Result<(), ApiError> {
        let audit = audit(changes.iter().map(metadata_event));
        self.update_settings(audit, |records| Ok(with_metadata(records, changes))).await
    }

    /// Sets those of the keys that no operator has set or removed. So a machine cannot undo an
    /// operator's change by joining again with a token that it has kept.
    pub(crate) async fn add_missing_metadata(
        &self,
        machine: &MachineId,
        metadata: &Metadata,
        token_name: &str,
    ) -> Result<(), ApiError> {
        let event = Event::new("was given the metadata of its join token").on(machine);
        self.update_settings(Audit::new(token_name, event), |records| {
            let mut settings = records.settings(machine).cloned().unwrap_or_default();
            for (key, value) in metadata {
                settings.metadata.entry(key.clone()).or_insert_with(|| Some(value.clone()));
            }
            Ok([(machine.clone(), settings)].into())
        })
        .await
    }

    pub(crate) async fn set_cordon(
        &self,
        machines: &BTreeSet<MachineId>,
        cordon: Cordon,
    ) -> Result<(), ApiError> {
        let text = match cordon {
            Cordon::On => "cordoned",
            Cordon::Off => "uncordoned",
        };
        let audit = audit(machines.iter().map(|id| Event::new(text).on(id)));
        self.update_settings(audit, |records| with_cordon(records, machines, cordon)).await
    }

    /// Stores the settings that `update` makes from the records of `Scope::Machines`.
    async fn update_settings(
        &self,
        audit: Audit,
        update: impl Fn(&Records) -> Result<SettingsByMachine, ApiError>,
    ) -> Result<(), ApiError> {
        let registry = self.joined_registry().await?;
        retry_on_conflict(|| async {
            let records = registry.read(&Scope::Machines).await?;
            let settings = update(&records)?;
            if registry.store_settings(&records, &settings, &audit).await?.is_stored() {
                return Ok(());
            }
            Err(ApiError::WriteConflict("others keep changing these machines; try again".into()))
        })
        .await?;
        log(audit);
        Ok(())
    }

    /// The failure domain whose loss new units must leave room for, if one is set.
    pub(crate) async fn headroom(&self) -> Result<Option<FailureDomain>, ApiError> {
        let records = self.view(&Scope::Policy).await?;
        Ok(records.headroom()?.cloned())
    }

    pub(crate) async fn set_headroom(
        &self,
        domain: Option<&FailureDomain>,
    ) -> Result<(), ApiError> {
        let registry = self.joined_registry().await?;
        if let Some(domain) = domain {
            let machines: Vec<_> = registry.read(&Scope::Machines).await?.machines().collect();
            domain.check_against(&machines)?;
        }
        let setting = domain.map_or("off".into(), ToString::to_string);
        let audit = audit([Event::new(format!("set the headroom to {setting}"))]);
        retry_on_conflict(|| async {
            let records = registry.read(&Scope::Policy).await?;
            if registry.store_headroom(&records, domain, &audit).await?.is_stored() {
                return Ok(());
            }
            Err(ApiError::WriteConflict("others keep changing the headroom; try again".into()))
        })
        .await?;
        log(audit);
        Ok(())
    }
}

/// The settings of the machines that the changes concern. A machine need not exist yet.
fn with_metadata(records: &Records, changes: &[MetadataChange]) -> SettingsByMachine {
    let mut updated = SettingsByMachine::new();
    for MetadataChange { machine, key, value } in changes {
        let stored = || records.settings(machine).cloned().unwrap_or_default();
        let settings = updated.entry(machine.clone()).or_insert_with(stored);
        settings.metadata.insert(key.clone(), value.clone());
    }
    updated
}

fn with_cordon(
    records: &Records,
    machines: &BTreeSet<MachineId>,
    cordon: Cordon,
) -> Result<SettingsByMachine, ApiError> {
    let mut updated = SettingsByMachine::new();
    for id in machines {
        let is_expected = records.is_alive(id) || records.awaited().any(|awaited| awaited == id);
        let mut settings = match records.settings(id) {
            Some(stored) => stored.clone(),
            None if is_expected => MachineSettings::default(),
            None => return Err(ApiError::NotFound(format!("machine {id} is unknown"))),
        };
        settings.set_cordoned(cordon == Cordon::On);
        updated.insert(id.clone(), settings);
    }
    Ok(updated)
}

fn metadata_event(change: &MetadataChange) -> Event {
    let value = change.value.as_deref().unwrap_or("(unset)");
    Event::new(format!("metadata {}={value}", change.key)).on(&change.machine)
}
