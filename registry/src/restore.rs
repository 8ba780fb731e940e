//! Taking a backup, and putting one back.

use std::collections::BTreeMap;

use crate::backup::message_of;
use crate::commit::Conditional;
use crate::key::{self, Key, Selection};
use crate::records::Contents;
use crate::{Backup, ClusterId, Error, Records, Registry, Scope, codec, now};

/// What a restore empties first. Credentials and enrolments are only added to.
const REPLACED: [&str; 11] = [
    key::UNITS,
    key::GLOBALS,
    key::STAGED,
    key::PLACEMENTS,
    key::ASSIGNMENTS,
    key::TEXTS,
    key::SETTINGS,
    key::IMPORTED,
    key::OPERATIONS,
    key::STACKS,
    key::REVISIONS,
];

/// An emptied etcd has forgotten the last epoch, so the clock must see to it that this is later.
fn next_epoch(seen: &Records) -> u64 {
    let millis = std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64);
    seen.header().map_or(0, |header| header.epoch.saturating_add(1)).max(millis)
}

impl Registry {
    /// The records of one moment.
    pub async fn backup(&self) -> Result<Backup, Error> {
        let (mut values, mut head) = (BTreeMap::new(), Records::default());
        self.list(Scope::Everything.selections(), |key, kv| match key {
            Key::Cluster | Key::UnitWrites => head.absorb(key, Some(kv)),
            _ => values.extend(message_of(&key).map(|_| (key, kv.value().to_vec()))),
        })
        .await?;
        head.check_usable().and_then(|()| head.check_not_emptied())?;
        let cluster = head
            .cluster_id()
            .ok_or_else(|| Error::Unreadable("etcd holds no cluster".into()))?
            .clone();
        Ok(Backup { cluster, created: now(), values })
    }

    /// Everything, even while a restore is unfinished or the cluster's own record is damaged.
    pub async fn read_for_restore(&self) -> Result<Records, Error> {
        let records = self.read_unchecked(&Scope::Everything).await?;
        match records.check_format() {
            Err(newer @ Error::NewerFormat(_)) => Err(newer),
            _ => Ok(records),
        }
    }

    /// Says whether the cluster was as `seen`. If not, nothing is written.
    ///
    /// It takes many transactions, so the first marks the registry as not to be acted on, and the
    /// last takes the mark away.
    pub async fn restore(&self, seen: &Records, backup: &Backup) -> Result<bool, Error> {
        let (epoch, mut opening) = (next_epoch(seen), self.conditional());
        for key in [Key::Cluster, Key::UnitWrites, Key::StackWrites] {
            opening.if_not_written_after(&key, seen.revision);
        }

        opening.delete(&Key::Leader).delete(&Key::Policy);
        for folder in REPLACED {
            opening.delete_all(&Selection::Under(folder.into()));
        }
        let Some(opened) =
            self.mark(opening, &backup.cluster, epoch, Contents::BeingRestored).await?
        else {
            return Ok(false);
        };
        let mut unrivalled = self.conditional();
        unrivalled.if_written_at(&Key::Cluster, opened);

        let mut puts = Vec::new();
        for (key, value) in &backup.values {
            let mut txn = self.conditional();
            txn.if_written_at(key, 0).put(key, value.clone());
            puts.push(txn);
        }
        self.commit(&unrivalled, puts).await?;
        let homes = backup.values.keys().filter_map(|key| match key {
            Key::Assignment(machine, _) => Some(machine),
            _ => None,
        });
        self.await_machines(homes.collect()).await?;

        self.mark(unrivalled, &backup.cluster, epoch, Contents::Whole)
            .await?
            .map(|_| true)
            .ok_or(Error::Restoring)
    }

    /// Commits with the cluster's record, and gives the revision if that is now stored.
    async fn mark(
        &self,
        mut txn: Conditional<'_>,
        cluster: &ClusterId,
        epoch: u64,
        contents: Contents,
    ) -> Result<Option<i64>, Error> {
        let record = codec::encode_cluster(cluster, epoch, contents);
        txn.put(&Key::Cluster, record.clone());
        self.commit_one(txn).await?;
        // A write that seemed to fail may have been our own, repeated after a timeout.
        Ok(self
            .get(Key::Cluster)
            .await?
            .1
            .filter(|kv| kv.value() == record)
            .map(|kv| kv.mod_revision()))
    }

    /// Keeps an etcd that has lost its data from passing for a new cluster's.
    pub async fn mark_emptied(&self) -> Result<(), Error> {
        self.found_or_check_cluster().await?;
        let (seen, mut txn) = (self.read(&Scope::Policy).await?, self.conditional());
        let header = seen.header().ok_or(Error::Contended)?;
        txn.if_not_written_after(&Key::Cluster, seen.revision);
        let marked = self.mark(txn, &header.id, header.epoch, Contents::Emptied).await?;
        marked.map(drop).ok_or(Error::Contended)
    }

    /// Gives the machines of a backup their accounts again, in an etcd that `fleetd init` has set up.
    pub async fn readmit(&self, seen: &Records, saved: &Records) -> Result<(), Error> {
        if seen.controls().next().is_none() {
            return Ok(());
        }
        for (machine, enrolment) in saved.enrolments() {
            let known = seen.enrolment(machine)?;
            if known.is_none() {
                self.store_enrolment(seen, machine, enrolment).await?;
            }
            self.open_account(machine, known.unwrap_or(enrolment).is_control).await?;
        }
        Ok(())
    }

    /// Has agents follow the registry, whatever they have seen. Says whether it was as `seen`.
    pub async fn vouch_for(&self, seen: &Records, cluster: &ClusterId) -> Result<bool, Error> {
        let mut txn = self.conditional();
        txn.if_not_written_after(&Key::Cluster, seen.revision);
        Ok(self.mark(txn, cluster, next_epoch(seen), Contents::Whole).await?.is_some())
    }
}
