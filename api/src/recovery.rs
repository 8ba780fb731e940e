//! Backups, and the decision whether one may be restored.

use std::collections::BTreeSet;

use fleet_model::{Cluster, Event, MachineId, Token, Trouble, UnitName, UnitStatus};
use fleet_proto::v1 as pb;
use fleet_registry::{Backup, InvalidBackup, Records, Scope};

use crate::Service;
use crate::error::ApiError;
use crate::operations::aside;

/// Ten times the backup of 50,000 units.
pub(crate) const MAX_BACKUP_BYTES: usize = 512 * 1024 * 1024;

fn rewound(records: &Records) -> impl Iterator<Item = &MachineId> {
    records
        .troubles()
        .filter(|(_, trouble)| *trouble == Trouble::Rewound)
        .map(|(machine, _)| machine)
}

/// What a restore has left unfinished, or what machines have found rewound, is in nobody's use.
fn is_in_use(live: &Records, backup: &Backup) -> bool {
    let is_empty = live.unit_names().next().is_none() && live.stacks().next().is_none();
    let is_rewound = live.cluster_id() == Some(&backup.cluster) && rewound(live).next().is_some();
    !(is_empty || is_rewound || live.is_being_restored())
}

/// What the machine would do to a unit that it has, if it followed the saved cluster.
fn disturbance(
    saved: &Cluster,
    name: &UnitName,
    machine: &MachineId,
    status: &UnitStatus,
) -> Option<String> {
    let (hash, _) = status.installed.as_ref()?;
    let assigned = saved.assignments.get(name).and_then(|on| Some(&on.get(machine)?.unit));
    let fate = match assigned.or_else(|| Some(&saved.global_on(name, machine)?.unit)) {
        None => "would be stopped, as the backup does not have it there",
        Some(unit) if unit.spec.hash() != *hash => "would go back to an older file",
        Some(unit) if ![Token::NONE, unit.intent.request].contains(&status.request) => {
            "has had a command since, and may be stopped or restarted"
        }
        Some(_) => return None,
    };
    Some(format!("{name} on {} {fate}", machine.short()))
}

fn foresee(live: &Records, backup: &Backup) -> Result<pb::RestoreResponse, InvalidBackup> {
    let mut records = backup.records()?;
    let saved = records.cluster();
    let heard: BTreeSet<_> = live.statuses().map(|(_, machine, _)| machine).collect();
    let homes: BTreeSet<_> = saved.assignments.values().flat_map(|on| on.keys()).collect();
    Ok(pb::RestoreResponse {
        created: backup.created,
        units: records.unit_names().count() as u32,
        stacks: records.stacks().filter(|(name, _)| name.is_declared()).count() as u32,
        disturbed: live
            .statuses()
            .filter_map(|(name, machine, status)| disturbance(&saved, name, machine, status))
            .collect(),
        unheard: homes.difference(&heard).map(ToString::to_string).collect(),
    })
}

impl Service {
    pub(crate) async fn backup(&self) -> Result<String, ApiError> {
        let registry = self.registry().await?;
        // A nightly job would otherwise put what is left after a disaster in place of a good backup.
        let machines = registry.read(&Scope::Machines).await?;
        if let Some((machine, trouble)) =
            machines.troubles().find(|(_, trouble)| *trouble != Trouble::NoSystemd)
        {
            return Err(ApiError::Conflict(format!(
                "no backup is made while machine {} says that {trouble}. {}",
                machine.short(),
                trouble.advice()
            )));
        }
        let backup = registry.backup().await?;
        aside(move || {
            backup
                .to_text()
                .map_err(|error| ApiError::Internal(format!("no backup is made, as {error}")))
        })
        .await
    }

    pub(crate) async fn restore(
        &self,
        pb::RestorePiece { data, dry_run, force }: pb::RestorePiece,
    ) -> Result<pb::RestoreResponse, ApiError> {
        let unusable = |error| ApiError::Invalid(format!("the backup cannot be used: {error}"));
        let backup = aside(move || Backup::parse(&data).map_err(unusable)).await?;
        // The daemon need not have been able to register with what etcd holds now.
        let live = self.registry.read_for_restore().await?;
        let (live, backup, response) = aside(move || {
            let response = foresee(&live, &backup).map_err(unusable)?;
            Ok((live, backup, response))
        })
        .await?;

        let refuse =
            |cause: String| Err(ApiError::Conflict(format!("nothing was restored: {cause}")));
        if is_in_use(&live, &backup) {
            return refuse(format!(
                "this cluster is in use, with {} units. Restore into an empty etcd, or destroy them first",
                live.unit_names().count()
            ));
        }
        if dry_run {
            return Ok(response);
        }
        if let (Some(first), false) = (response.disturbed.first(), force) {
            return refuse(format!(
                "{first}. Units that would be disturbed: {}. --dry-run lists them, and --force goes on",
                response.disturbed.len()
            ));
        }
        if !self.registry.restore(&live, &backup).await? {
            return refuse("the cluster has changed meanwhile; try again".into());
        }
        self.note([Event::new(format!("restored a backup (units: {})", response.units))]).await;
        Ok(response)
    }

    pub(crate) async fn accept_rewind(&self) -> Result<pb::AcceptRewindResponse, ApiError> {
        let registry = self.registry().await?;
        let records = registry.read(&Scope::Machines).await?;
        let machines: Vec<_> = rewound(&records).map(ToString::to_string).collect();
        if let Some(cluster) = records.cluster_id().filter(|_| !machines.is_empty())
            && !registry.vouch_for(&records, cluster).await?
        {
            return Err(ApiError::Conflict("the cluster has changed meanwhile; try again".into()));
        }
        self.note(
            (!machines.is_empty()).then(|| Event::new("accepted etcd as it is after a rewind")),
        )
        .await;
        Ok(pb::AcceptRewindResponse { machines })
    }
}
