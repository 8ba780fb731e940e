//! Backups, and the decision whether one may be restored.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fleet_link::ClusterId;
use fleet_model::{Cluster, Event, Machine, MachineCondition, MachineId, UnitStatus};
use fleet_proto::v1 as pb;
use fleet_registry::{Backup, Error, InvalidBackup, Records, Scope};

use crate::Service;
use crate::error::ApiError;
use crate::operations::aside;
use crate::revocations::RestoredAccess;

/// Ten times the backup of 50,000 units.
pub(crate) const MAX_BACKUP_BYTES: usize = 512 * 1024 * 1024;

pub(crate) const IF_EMPTIED: &str =
    "Run `fleetctl restore FILE`. With no backup, submit your units again";

/// For machines that have just got etcd back, or their orders.
const TIME_TO_REPORT: Duration = Duration::from_secs(10);

fn rewound(records: &Records) -> impl Iterator<Item = &MachineId> {
    records
        .conditions()
        .filter(|(_, trouble)| *trouble == MachineCondition::Rewound)
        .map(|(machine, _)| machine)
}

/// What a restore has left unfinished, or what machines have found rewound, is in nobody's use.
fn is_in_use(live: &Records, saved: &ClusterId) -> bool {
    let is_empty = live.unit_names().next().is_none() && live.stacks().next().is_none();
    let is_rewound = live.cluster_id() == Some(saved) && rewound(live).next().is_some();
    !(is_empty || is_rewound || live.is_being_restored())
}

/// A line for each unit that a live machine has, and would not leave as it is under the backup.
fn disturbances(live: &Records, records: &Records, saved: &Cluster) -> Vec<String> {
    let (mut assigned, mut reported) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    saved
        .assignments
        .values()
        .flatten()
        .for_each(|(id, assignment)| assigned.entry(id).or_default().push(assignment));
    live.statuses()
        .for_each(|(name, id, status)| reported.entry(id).or_default().push((name, status)));
    let mut lines = Vec::new();
    for (id, statuses) in reported {
        let Some(presence) = live.presence(id) else { continue };
        let machine = Machine::new(id.clone(), presence, records.settings(id));
        let admission = saved.admission(&machine, assigned.remove(id).unwrap_or_default());
        for (name, UnitStatus { installed, request, .. }) in statuses {
            let Some((hash, _)) = installed else { continue };
            let is_stateful = matches!(records.unit(name), Ok(Some(it)) if it.spec.is_stateful());
            let fate = match admission.get(name) {
                None if is_stateful => {
                    "would be stopped, and would next start without the data that it has there"
                        .into()
                }
                None => "would be stopped, as the backup does not have it there".into(),
                Some((_, Err(obstacle))) => format!("would be stopped: {obstacle}"),
                Some((unit, _)) if unit.spec.version() != *hash => {
                    "would go back to an older file".into()
                }
                Some((unit, _)) if unit.intent.request != *request => {
                    "has had a command since, and may be stopped or restarted".into()
                }
                Some(_) => continue,
            };
            lines.push(format!("{name} on {} {fate}", id.short()));
        }
    }
    lines
}

/// The machines that the backup gives units, and that report none.
fn silent_homes<'a>(live: &Records, saved: &'a Cluster) -> impl Iterator<Item = &'a MachineId> {
    let homes: BTreeSet<_> = saved.assignments.values().flat_map(|on| on.keys()).collect();
    let reporting: BTreeSet<_> = live.statuses().map(|(_, id, _)| id).collect();
    homes.into_iter().filter(move |id| !reporting.contains(id))
}

/// Those of them whose silence does not mean that they have none.
fn unheard<'a>(live: &Records, saved: &'a Cluster) -> impl Iterator<Item = &'a MachineId> {
    // It may have registered before etcd asked for accounts.
    let is_locked_out =
        |id| live.controls().next().is_some() && matches!(live.enrolment(id), Ok(None));
    silent_homes(live, saved).filter(move |id| !live.is_alive(id) || is_locked_out(*id))
}

impl Service {
    pub(crate) async fn backup(&self) -> Result<String, ApiError> {
        let registry = self.registry().await?;
        // A nightly job would otherwise put what is left after a disaster in place of a good backup.
        let machines = registry.read(&Scope::Machines).await?;
        if let Some((machine, trouble)) = machines.conditions().find(|(_, trouble)| {
            matches!(trouble, MachineCondition::OtherCluster | MachineCondition::Rewound)
        }) {
            return Err(ApiError::Conflict(format!(
                "no backup is made while machine {} says that {trouble}. {}",
                machine.short(),
                trouble.advice()
            )));
        }
        let backup = registry.backup().await.map_err(|error| match error {
            Error::Emptied => {
                ApiError::Conflict(format!("no backup is made, as {error}. {IF_EMPTIED}"))
            }
            error => error.into(),
        })?;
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
        let read = move || {
            let backup = Backup::parse(&data)?;
            let mut records = backup.records()?;
            Ok((records.cluster(), records, backup))
        };
        let unusable =
            |error: InvalidBackup| ApiError::Invalid(format!("the backup cannot be used: {error}"));
        let (saved, records, mut backup) = aside(move || read().map_err(unusable)).await?;
        let refuse = |cause: String| ApiError::Conflict(format!("nothing was restored: {cause}"));
        // The daemon need not have been able to register with what etcd holds now.
        let cluster = backup.cluster.clone();
        let unused = async || {
            let live = self.registry.read_for_restore().await?;
            match is_in_use(&live, &cluster) {
                true => Err(refuse(format!(
                    "this cluster is in use, with {} units. Restore into an empty etcd, or destroy them first",
                    live.unit_names().count()
                ))),
                false => Ok(live),
            }
        };

        let mut live = unused().await?;
        let RestoredAccess { readmitted, still_revoked, disabled } =
            self.withhold_access(&mut backup, &records, &live).await?;
        let reread = move || Ok((backup.records().map_err(unusable)?, backup));
        let (records, backup) = aside(reread).await?;
        if !dry_run {
            // Workers can say what they run only once they have their accounts.
            self.registry.readmit(&live, &records).await?;
            let deadline = Instant::now() + TIME_TO_REPORT;
            while silent_homes(&live, &saved).next().is_some() && Instant::now() < deadline {
                tokio::time::sleep(TIME_TO_REPORT / 20).await;
                live = unused().await?;
            }
        }
        let response = pb::RestoreResponse {
            created: backup.created,
            units: records.unit_names().count() as u32,
            stacks: records.stacks().filter(|(name, _)| name.is_declared()).count() as u32,
            disturbed: disturbances(&live, &records, &saved),
            unheard: unheard(&live, &saved).map(ToString::to_string).collect(),
            readmitted,
            still_revoked,
            disabled,
        };
        if dry_run {
            return Ok(response);
        }
        let unheard = response.unheard.first().map(|id| {
            format!(
                "machine {id} has not reported, so what it runs cannot be compared with the backup"
            )
        });
        if let (Some(risk), false) = (response.disturbed.first().or(unheard.as_ref()), force) {
            return Err(refuse(format!("{risk}. --dry-run lists all such, and --force goes on")));
        }
        if !self.registry.restore(&live, &backup).await?.is_stored() {
            return Err(refuse("the cluster has changed meanwhile; try again".into()));
        }
        self.note([Event::new(format!("restored a backup (units: {})", response.units))]).await;
        self.await_assent().await;
        Ok(response)
    }

    /// Until then, a listing would call for the restore that has just been made.
    async fn await_assent(&self) {
        let assent = async {
            while (self.registry.read(&Scope::Machines).await?.conditions())
                .any(|(_, trouble)| trouble.is_about_the_registry())
            {
                tokio::time::sleep(TIME_TO_REPORT / 100).await;
            }
            Ok::<_, Error>(())
        };
        // The restore has succeeded, whatever comes of this.
        match tokio::time::timeout(TIME_TO_REPORT, assent).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => {
                tracing::warn!("cannot tell who follows the restored orders: {error}")
            }
            Err(_) => tracing::warn!("not every machine follows the restored orders yet"),
        }
    }

    pub(crate) async fn accept_rewind(&self) -> Result<pb::AcceptRewindResponse, ApiError> {
        let registry = self.registry().await?;
        let records = registry.read(&Scope::Machines).await?;
        let machines: Vec<_> = rewound(&records).map(ToString::to_string).collect();
        if let Some(cluster) = records.cluster_id().filter(|_| !machines.is_empty())
            && !registry.vouch_for(&records, cluster).await?.is_stored()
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
