//! Keeping revoked credentials and removed machines out, even after etcd has lost or rewound its data.
//!
//! A revocation is stored in etcd, and copied to the disk of each host that can lead. Those hosts put
//! back what etcd lacks, and take away any access that it covers.

mod file;

use std::convert::Infallible;
use std::io;

use fleet_link::ClusterId;
use fleet_model::{Credential, Event, MachineId, Revocations};
use fleet_registry::{Backup, Records, Scope, now};

use crate::Service;
use crate::error::ApiError;
use crate::operations::aside;
use file::RevocationsFile;

/// What a restore does with the access that its backup gives and the live cluster does not.
#[derive(Default)]
pub(crate) struct RestoredAccess {
    pub readmitted: Vec<String>,
    pub still_revoked: Vec<String>,
    /// The names of credentials that wait for an admin.
    pub disabled: Vec<String>,
}

impl Service {
    /// Without a daemon there is no file, and so nothing is known.
    async fn change_file(
        &self,
        change: impl FnOnce(&mut RevocationsFile) + Send + 'static,
    ) -> Result<RevocationsFile, ApiError> {
        let Some(daemon) = self.daemon.clone() else { return Ok(RevocationsFile::default()) };
        aside(move || RevocationsFile::change(&daemon.lasting_directory, change).map_err(unusable))
            .await
    }

    /// For access that has just been taken away. Either copy is enough, as each feeds the other.
    pub(crate) async fn note_revocation(&self, revocation: Revocations) -> Result<(), ApiError> {
        let in_etcd = self.registry.add_revocations(&revocation).await;
        let on_disk = self.change_file(move |file| file.add(&revocation)).await;
        match (in_etcd, on_disk) {
            (Ok(()), Ok(_)) => {}
            (Ok(()), Err(error)) => tracing::warn!("{error}"),
            (Err(error), Ok(_)) if self.daemon.is_some() => {
                tracing::warn!("a revocation is only on this host for now: {error}");
            }
            (Err(error), _) => {
                let why = format!("it is revoked, but a restore would not know that: {error}");
                return Err(ApiError::Internal(why));
            }
        }
        Ok(())
    }

    pub async fn keep_revocations(&self) -> Infallible {
        let mut mirror = self.registry.watch_cache(Scope::Access);
        loop {
            // The heartbeat reports an etcd that cannot be reached.
            if mirror.advance().await.is_ok()
                && let Err(error) = self.reconcile_revocations(mirror.records()).await
            {
                tracing::warn!("cannot keep up with revocations: {error}");
            }
        }
    }

    async fn reconcile_revocations(&self, records: &Records) -> Result<(), ApiError> {
        let Some(cluster) = records.cluster_id().cloned() else { return Ok(()) };
        let in_etcd = records.revocations();
        let known = self.learn(in_etcd.clone(), cluster).await?;
        for (name, _) in records.credentials().filter(|(_, it)| known.covers_credential(it)) {
            self.registry.delete_credential_as_seen(records, name).await?;
            self.note_again(Event::new(format!("revoked the credential {name} again"))).await;
        }
        // A removed host that has since recovered etcd by itself must not lock itself out.
        let is_own = |id: &MachineId| self.daemon.as_ref().is_some_and(|it| it.machine == *id);
        for (id, enrolment) in records.enrolments() {
            if known.covers_machine(id, enrolment) && !is_own(id) {
                self.registry.close_account(id).await?;
                self.registry.forget_machine(id).await?;
                self.note_again(Event::new("removed again").on(id)).await;
            }
        }
        Ok(self.registry.add_revocations(&known.missing_from(&in_etcd)).await?)
    }

    /// Saves what etcd has, and gives all that this host knows.
    async fn learn(
        &self,
        in_etcd: Revocations,
        cluster: ClusterId,
    ) -> Result<Revocations, ApiError> {
        let file = self.change_file(move |file| {
            file.add(&in_etcd);
            file.note_contact(&cluster, now());
        });
        file.await?.revocations().map_err(unusable)
    }

    async fn note_again(&self, event: Event) {
        self.registry.record(fleet_registry::ENGINE, [event]).await;
    }

    /// Takes out of a backup the access that is known to have been revoked since. If this host
    /// cannot know, it disables the backup's credentials. `saved` are the backup's records.
    pub(crate) async fn withhold_access(
        &self,
        backup: &mut Backup,
        saved: &Records,
        live: &Records,
    ) -> Result<RestoredAccess, ApiError> {
        let file = self.change_file(|_| {}).await.unwrap_or_else(|error| {
            tracing::warn!("{error}; the backup's credentials will be disabled");
            RevocationsFile::default()
        });
        let can_know = file.was_following(&backup.cluster, backup.created);
        let mut revoked = file.revocations().map_err(unusable)?;
        revoked.merge(&live.revocations());

        let mut access = RestoredAccess::default();
        for (name, credential) in saved.credentials().filter(|(_, it)| !it.has_expired(now())) {
            let holder = format!("the credential {name} ({})", credential.role);
            if revoked.covers_credential(credential) {
                backup.remove_credential(name);
                access.still_revoked.push(holder);
            } else if live.credentials().any(|(known, _)| known == name) {
                // A restore replaces no credential.
            } else if can_know && !credential.is_disabled {
                access.readmitted.push(holder);
            } else {
                backup
                    .set_credential(name, &Credential { is_disabled: true, ..credential.clone() });
                access.disabled.push(name.to_string());
            }
        }
        for (id, enrolment) in saved.enrolments() {
            let holder = format!("machine {} ({})", id.short(), enrolment.hostname);
            let is_absent = matches!(live.enrolment(id), Ok(None));
            if revoked.covers_machine(id, enrolment) {
                backup.remove_enrolment(id);
                access.still_revoked.extend(is_absent.then_some(holder));
            } else if is_absent {
                access.readmitted.push(holder);
            }
        }
        Ok(access)
    }
}

fn unusable(error: io::Error) -> ApiError {
    ApiError::Internal(format!("this host's file of revocations cannot be used: {error}"))
}
