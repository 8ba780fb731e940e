//! Keeps revoked credentials and removed machines out, even after etcd has lost or rewound its data.
//!
//! A revocation is stored in etcd, and copied to the disk of each host that can lead. Those hosts put
//! back what etcd lacks, and take away any access that it covers.

use std::convert::Infallible;

use fleet_link::{ClusterId, retry};
use fleet_model::{Credential, Event, Revocations};
use fleet_registry::{Audit, Backup, ENGINE, Records, Scope, now};
use tokio::time::Instant;

use super::revocations_file::RevocationsFile;
use crate::blocking::run_blocking;
use crate::error::ApiError;
use crate::service::Service;

/// What a restore does with the access that its backup gives and the live cluster does not.
#[derive(Default)]
pub(crate) struct RestoredAccess {
    /// The credentials and machines that get their access back.
    pub readmitted: Vec<String>,
    /// The credentials and machines that are known to have been revoked since the backup.
    pub still_revoked: Vec<String>,
    /// The names of the credentials that wait for an admin to confirm them.
    pub disabled: Vec<String>,
}

impl Service {
    /// Records that access has just been taken away. Either copy is enough, as each feeds the other.
    pub(crate) async fn record_revocation(&self, revocation: Revocations) -> Result<(), ApiError> {
        let in_etcd = self.registry.add_revocations(&revocation).await;
        let on_disk = self.update_revocations_file(move |file| file.add(&revocation)).await;
        match (in_etcd, on_disk) {
            (Ok(()), Ok(_)) => {}
            (Ok(()), Err(error)) => tracing::warn!("{error}"),
            (Err(error), Ok(_)) if self.daemon.is_some() => {
                tracing::warn!("a revocation is only on this host for now: {error}");
            }
            (Err(error), _) => return Err(ApiError::RevocationNotRecorded(error)),
        }
        Ok(())
    }

    /// Keeps etcd's revocations and this host's the same, and enforces them, until it is dropped.
    pub async fn sync_revocations(&self) -> Infallible {
        // These records guard deletions, so they come from the registry and not from `cache.rs`.
        let mut access = self.registry.watch_cache(Scope::Access);
        loop {
            // The heartbeat reports an etcd that cannot be reached, and the cache pauses itself.
            if access.advance().await.is_err() {
                continue;
            }
            let began = Instant::now();
            if let Err(error) = self.reconcile_revocations(access.records()).await {
                tracing::warn!("cannot keep up with revocations: {error}");
            }
            retry::pause_after_work(began).await;
        }
    }

    async fn reconcile_revocations(&self, records: &Records) -> Result<(), ApiError> {
        let Some(cluster) = records.cluster_id().cloned() else { return Ok(()) };
        let in_etcd = records.revocations();
        let known = self.save_revocations(in_etcd.clone(), cluster).await?;
        for (name, credential) in records.credentials() {
            if known.covers_credential(credential) {
                let audit =
                    Audit::new(ENGINE, Event::new(format!("revoked the credential {name} again")));
                self.registry.delete_credential_as_seen(records, name, &audit).await?;
            }
        }
        for (id, enrolment) in records.enrolments() {
            // A removed host that has since recovered etcd by itself must not lock itself out.
            if known.covers_machine(id, enrolment) && !self.runs_on(id) {
                self.registry.close_account(id).await?;
                let audit = Audit::new(ENGINE, Event::new("removed again").on(id));
                self.registry.forget_machine(id, &audit).await?;
            }
        }
        self.registry.add_revocations(&known.missing_from(&in_etcd)).await?;
        Ok(())
    }

    /// Saves the revocations that etcd has, and returns all that this host knows of.
    async fn save_revocations(
        &self,
        in_etcd: Revocations,
        cluster: ClusterId,
    ) -> Result<Revocations, ApiError> {
        let update = move |file: &mut RevocationsFile| {
            file.add(&in_etcd);
            file.record_contact(&cluster, now());
        };
        let file = self.update_revocations_file(update).await?;
        file.revocations().map_err(ApiError::RevocationsFile)
    }

    /// Takes out of a backup the access that is known to have been revoked since. If this host
    /// cannot know, it disables the backup's credentials. `saved` are the backup's records.
    pub(crate) async fn withhold_revoked_access(
        &self,
        backup: &mut Backup,
        saved: &Records,
        live: &Records,
    ) -> Result<RestoredAccess, ApiError> {
        let file = self.update_revocations_file(|_| {}).await.unwrap_or_else(|error| {
            tracing::warn!("{error}; the backup's credentials will be disabled");
            RevocationsFile::default()
        });
        let mut revoked = file.revocations().map_err(ApiError::RevocationsFile)?;
        revoked.merge(&live.revocations());
        let is_complete = file.was_following(&backup.cluster, backup.created);

        let filter = AccessFilter { saved, live, revoked, is_complete };
        let mut access = RestoredAccess::default();
        filter.apply_to_credentials(backup, &mut access);
        filter.apply_to_machines(backup, &mut access);
        Ok(access)
    }

    /// Returns the file as it is after the update. Without a daemon there is no file, and so nothing
    /// is known.
    async fn update_revocations_file(
        &self,
        update: impl FnOnce(&mut RevocationsFile) + Send + 'static,
    ) -> Result<RevocationsFile, ApiError> {
        let Some(daemon) = self.daemon.clone() else { return Ok(RevocationsFile::default()) };
        run_blocking(move || {
            RevocationsFile::update(&daemon.persistent_directory, update)
                .map_err(ApiError::RevocationsFile)
        })
        .await
    }
}

/// Decides which of a backup's credentials and machines a restore lets back in.
struct AccessFilter<'a> {
    saved: &'a Records,
    live: &'a Records,
    revoked: Revocations,
    /// Whether `revoked` can be trusted to have every revocation since the backup was made.
    is_complete: bool,
}

impl AccessFilter<'_> {
    fn apply_to_credentials(&self, backup: &mut Backup, access: &mut RestoredAccess) {
        for (name, credential) in self.saved.credentials() {
            if credential.has_expired(now()) {
                continue;
            }
            let description = format!("the credential {name} ({})", credential.role);
            if self.revoked.covers_credential(credential) {
                backup.remove_credential(name);
                access.still_revoked.push(description);
                continue;
            }
            // A restore replaces no credential.
            if self.live.credentials().any(|(existing, _)| existing == name) {
                continue;
            }
            if self.is_complete && !credential.is_disabled {
                access.readmitted.push(description);
            } else {
                let disabled = Credential { is_disabled: true, ..credential.clone() };
                backup.set_credential(name, &disabled);
                access.disabled.push(name.to_string());
            }
        }
    }

    fn apply_to_machines(&self, backup: &mut Backup, access: &mut RestoredAccess) {
        for (id, enrolment) in self.saved.enrolments() {
            let is_revoked = self.revoked.covers_machine(id, enrolment);
            if is_revoked {
                backup.remove_enrolment(id);
            }
            // A machine that is enrolled now keeps its access, whatever the backup says.
            let is_enrolled_now = !matches!(self.live.enrolment(id), Ok(None));
            if is_enrolled_now {
                continue;
            }
            let description = format!("machine {} ({})", id.short(), enrolment.hostname);
            if is_revoked {
                access.still_revoked.push(description);
            } else {
                access.readmitted.push(description);
            }
        }
    }
}
