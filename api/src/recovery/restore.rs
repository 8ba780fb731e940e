//! Restores a backup, once it is known that doing so disturbs no running unit.

use std::time::{Duration, Instant};

use fleet_link::ClusterId;
use fleet_model::{Cluster, Event};
use fleet_proto::{format_set, v1 as pb};
use fleet_registry::{Backup, Error, InvalidBackup, Records, Scope};

use super::compare::{
    declared_stacks, disturbed_units, is_in_use, secret_in_the_way, silent_machines,
    unheard_machines,
};
use crate::access::RestoredAccess;
use crate::blocking::run_blocking;
use crate::error::ApiError;
use crate::events::{audit, log};
use crate::service::Service;

/// This is ten times the size of a backup of 50,000 units.
pub(crate) const MAX_BACKUP_BYTES: usize = 512 * 1024 * 1024;

/// How long machines have to report once they have got etcd back, or their assignments.
const REPORT_TIMEOUT: Duration = Duration::from_secs(10);
/// How often the whole registry is read while machines have yet to report their units.
const UNITS_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How often the machines' conditions are read after a restore.
const CONDITIONS_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A backup, with its records decoded.
struct OpenedBackup {
    backup: Backup,
    records: Records,
    /// What the records add up to, as the scheduler sees it.
    cluster: Cluster,
}

impl OpenedBackup {
    fn parse(file: &[u8]) -> Result<Self, InvalidBackup> {
        let backup = Backup::parse(file)?;
        let mut records = backup.records()?;
        let cluster = records.cluster();
        Ok(Self { backup, records, cluster })
    }

    /// Decodes the records again after access was taken out of the backup. That changes no unit.
    fn decode_again(self) -> Result<Self, InvalidBackup> {
        Ok(Self { records: self.backup.records()?, ..self })
    }
}

impl Service {
    /// `request` has the whole file.
    ///
    /// This does not ask that the daemon has joined, because it need not have been able to register
    /// with what etcd holds now.
    pub(crate) async fn restore(
        &self,
        request: pb::RestorePiece,
    ) -> Result<pb::RestoreResponse, ApiError> {
        let pb::RestorePiece { data, dry_run, force } = request;
        let mut saved =
            run_blocking(move || OpenedBackup::parse(&data).map_err(ApiError::UnusableBackup))
                .await?;
        let live = self.read_unused_cluster(&saved.backup.cluster).await?;
        let access = self.withhold_revoked_access(&mut saved.backup, &saved.records, &live).await?;
        let saved =
            run_blocking(move || saved.decode_again().map_err(ApiError::UnusableBackup)).await?;
        let values = saved.backup.sealed_values().collect();
        let locked_secrets = format_set(&self.locked_secrets(values).await?);
        if dry_run {
            return Ok(pb::RestoreResponse {
                locked_secrets,
                ..describe_restore(&live, &saved, access)
            });
        }
        if !force && let Some(secret) = locked_secrets.first() {
            return Err(refusal(&format!(
                "this cluster lacks the key of the secret {secret}. Give it the old cluster's, with `fleetctl secret key import`. If that is lost, restore with --force, and set each secret again"
            )));
        }

        // Workers can say what they run only once they are enrolled again.
        self.registry.readmit(&live, &saved.records).await?;
        let live = self.wait_for_unit_reports(live, &saved).await?;
        let response =
            pb::RestoreResponse { locked_secrets, ..describe_restore(&live, &saved, access) };
        if !force && let Some(risk) = first_risk(&response) {
            return Err(refusal(&format!("{risk}. --dry-run lists all such, and --force goes on")));
        }
        let audit = audit([Event::new(format!("restored a backup (units: {})", response.units))]);
        if !self.registry.restore(&live, &saved.backup, &audit).await?.is_stored() {
            return Err(refusal("the cluster has changed meanwhile; try again"));
        }
        log(audit);
        self.wait_for_machines_to_follow().await;
        Ok(response)
    }

    /// Reads the live cluster, and fails if a restore would replace something that is in use.
    async fn read_unused_cluster(&self, saved_id: &ClusterId) -> Result<Records, ApiError> {
        let live = self.registry.read_for_restore().await?;
        if is_in_use(&live, saved_id) {
            return Err(refusal(&format!(
                "this cluster is in use, with {} units and {} stacks. Restore into an empty etcd, or remove them first",
                live.unit_names().count(),
                declared_stacks(&live)
            )));
        }
        if let Some(secret) = secret_in_the_way(&live, saved_id) {
            return Err(refusal(&format!(
                "it would delete this cluster's secret {secret}; delete that first"
            )));
        }
        Ok(live)
    }

    /// Returns the live cluster once every machine that the backup gives units has reported some, or
    /// has had its time to.
    async fn wait_for_unit_reports(
        &self,
        mut live: Records,
        saved: &OpenedBackup,
    ) -> Result<Records, ApiError> {
        let deadline = Instant::now() + REPORT_TIMEOUT;
        while !silent_machines(&live, &saved.cluster).is_empty() && Instant::now() < deadline {
            tokio::time::sleep(UNITS_POLL_INTERVAL).await;
            live = self.read_unused_cluster(&saved.backup.cluster).await?;
        }
        Ok(live)
    }

    /// Waits until no machine distrusts the registry. Until then, a listing would call for the
    /// restore that has just been made.
    async fn wait_for_machines_to_follow(&self) {
        let all_follow = async {
            while self.is_registry_distrusted().await? {
                tokio::time::sleep(CONDITIONS_POLL_INTERVAL).await;
            }
            Ok::<_, Error>(())
        };
        // The restore has succeeded, whatever comes of this.
        match tokio::time::timeout(REPORT_TIMEOUT, all_follow).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => {
                tracing::warn!("cannot tell who follows the restored orders: {error}");
            }
            Err(_) => tracing::warn!("not every machine follows the restored orders yet"),
        }
    }

    async fn is_registry_distrusted(&self) -> Result<bool, Error> {
        let records = self.registry.read(&Scope::Machines).await?;
        Ok(records.conditions().any(|(_, condition)| condition.is_about_the_registry()))
    }
}

fn describe_restore(
    live: &Records,
    saved: &OpenedBackup,
    access: RestoredAccess,
) -> pb::RestoreResponse {
    let stacks = saved.records.stacks().filter(|(name, _)| name.is_declared());
    let unheard = unheard_machines(live, &saved.cluster);
    pb::RestoreResponse {
        created: saved.backup.created,
        units: saved.records.unit_names().count() as u32,
        stacks: stacks.count() as u32,
        disturbed: disturbed_units(live, &saved.records, &saved.cluster),
        unheard: unheard.iter().map(ToString::to_string).collect(),
        readmitted: access.readmitted,
        still_revoked: access.still_revoked,
        disabled: access.disabled,
        locked_secrets: Vec::new(),
    }
}

/// The first reason to think that the restore would disturb a running unit, if there is one.
fn first_risk(response: &pb::RestoreResponse) -> Option<String> {
    if let Some(disturbed) = response.disturbed.first() {
        return Some(disturbed.clone());
    }
    let id = response.unheard.first()?;
    Some(format!(
        "machine {id} has not reported, so what it runs cannot be compared with the backup"
    ))
}

fn refusal(reason: &str) -> ApiError {
    ApiError::FailedPrecondition(format!("nothing was restored: {reason}"))
}
