//! What operators set: machines' metadata and cordons, and the cluster's headroom.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{Event, FailureDomain, MachineId, MachineSettings, MetadataChange};
use fleet_proto::v1 as pb;
use fleet_registry::{Records, Scope};

use crate::Service;
use crate::error::ApiError;
use crate::execute::ROUNDS;

pub(crate) fn parse_change(change: pb::MetadataChange) -> Result<MetadataChange, ApiError> {
    Ok(MetadataChange::new(&change.machine, &change.key, change.value)?)
}

fn applied(records: &Records, changes: &[MetadataChange]) -> BTreeMap<MachineId, MachineSettings> {
    let mut settings = BTreeMap::<_, MachineSettings>::new();
    for MetadataChange { machine, key, value } in changes {
        let stored = || records.settings(machine).cloned().unwrap_or_default();
        settings
            .entry(machine.clone())
            .or_insert_with(stored)
            .metadata
            .insert(key.clone(), value.clone());
    }
    settings
}

impl Service {
    pub(crate) async fn set_metadata(&self, changes: &[MetadataChange]) -> Result<(), ApiError> {
        self.change_settings(|records| Ok(applied(records, changes))).await?;
        let events: Vec<_> = changes
            .iter()
            .map(|MetadataChange { machine, key, value }| {
                Event::new(format!("metadata {key}={}", value.as_deref().unwrap_or("(unset)")))
                    .on(machine)
            })
            .collect();
        self.note(events).await;
        Ok(())
    }

    pub(crate) async fn set_cordon(
        &self,
        machines: &BTreeSet<MachineId>,
        cordoned: bool,
    ) -> Result<(), ApiError> {
        let change = |records: &Records, id: &MachineId| {
            let is_known = records.is_alive(id) || records.awaited().any(|awaited| awaited == id);
            let settings =
                records.settings(id).cloned().or_else(|| is_known.then(Default::default));
            let mut settings =
                settings.ok_or_else(|| ApiError::NotFound(format!("machine {id} is unknown")))?;
            settings.set_cordoned(cordoned);
            Ok((id.clone(), settings))
        };
        self.change_settings(|records| machines.iter().map(|id| change(records, id)).collect())
            .await?;
        let events: Vec<_> = machines
            .iter()
            .map(|id| Event::new(if cordoned { "cordoned" } else { "uncordoned" }).on(id))
            .collect();
        self.note(events).await;
        Ok(())
    }

    async fn change_settings(
        &self,
        change: impl Fn(&Records) -> Result<BTreeMap<MachineId, MachineSettings>, ApiError>,
    ) -> Result<(), ApiError> {
        let registry = self.registry().await?;
        for _ in 0..ROUNDS {
            let records = registry.read(&Scope::Machines).await?;
            if registry.store_settings(&records, &change(&records)?).await?.is_stored() {
                return Ok(());
            }
        }
        Err(ApiError::Conflict("others keep changing these machines; try again".into()))
    }

    pub(crate) async fn headroom(&self) -> Result<Option<FailureDomain>, ApiError> {
        Ok(self.registry().await?.read(&Scope::Policy).await?.headroom()?.cloned())
    }

    pub(crate) async fn set_headroom(&self, by: Option<&FailureDomain>) -> Result<(), ApiError> {
        let registry = self.registry().await?;
        if let Some(by) = by {
            let machines: Vec<_> = registry.read(&Scope::Machines).await?.machines().collect();
            by.check_against(&machines)?;
        }
        for _ in 0..ROUNDS {
            if registry.store_headroom(&registry.read(&Scope::Policy).await?, by).await?.is_stored()
            {
                self.note([Event::new(format!(
                    "set the headroom to {}",
                    by.map_or("off".into(), ToString::to_string)
                ))])
                .await;
                return Ok(());
            }
        }
        Err(ApiError::Conflict("others keep changing the headroom; try again".into()))
    }
}
