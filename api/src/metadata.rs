//! Overriding machines' metadata.

use std::collections::BTreeMap;

use fleet_model::{MachineId, MachineSettings, MetadataChange};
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
        let registry = self.registry().await?;
        for _ in 0..ROUNDS {
            let records = registry.read(&Scope::Machines).await?;
            if registry.store_settings(&records, &applied(&records, changes)).await? {
                return Ok(());
            }
        }
        Err(ApiError::Conflict("others keep changing this metadata; try again".into()))
    }
}
