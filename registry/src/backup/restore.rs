//! Taking a backup, and putting one back.

use std::collections::BTreeMap;

use etcd_client::KeyValue;
use fleet_link::ClusterId;
use fleet_model::{Enrolment, Event};

use super::file::Backup;
use crate::audit::Audit;
use crate::clock::now;
use crate::clock::since_epoch;
use crate::error::{Error, Unreadable};
use crate::etcd::list::ListOptions;
use crate::etcd::transaction::{Transaction, WriteOutcome};
use crate::kinds::assignment::AssignmentRecord;
use crate::kinds::cluster::FORMAT;
use crate::kinds::cluster::{ClusterRecord, Contents, Header};
use crate::kinds::input_writes::InputWritesRecord;
use crate::kinds::leader::LeaderRecord;
use crate::kinds::stack_writes::StackWritesRecord;
use crate::kinds::unit_writes::UnitWritesRecord;
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::catalog::{self, kind_of};
use crate::schema::ids::Singleton;
use crate::schema::key::{Key, Selection};
use crate::schema::kind::InBackups;
use crate::schema::kind::Kind;
use crate::scope::Scope;

/// A header with a later epoch than any before it, which makes agents accept the registry.
fn header_of_next_epoch(seen: &Records, id: &ClusterId, contents: Contents) -> Header {
    let after_last = seen.header().map_or(0, |header| header.epoch.saturating_add(1));
    // An emptied etcd has forgotten the last epoch, so the clock must see to it that this is later.
    let millis = u64::try_from(since_epoch().as_millis()).unwrap_or(u64::MAX);
    Header { format: FORMAT, id: id.clone(), epoch: after_last.max(millis), contents }
}

impl Registry {
    pub async fn backup(&self) -> Result<Backup, Error> {
        let mut values = BTreeMap::new();
        // Only enough is decoded to tell whether the cluster is fit to be backed up.
        let mut state = Records::default();
        let mut keep = |path: &str, kv: &KeyValue| {
            if [ClusterRecord::FOLDER, UnitWritesRecord::FOLDER].contains(&path) {
                state.insert(path, kv.into());
            } else if kind_of(path).is_some_and(|kind| kind.backup != InBackups::No) {
                values.insert(Key::new(path), kv.value().to_vec());
            }
        };
        let revision = Some(self.list(&Scope::Everything.selections(), &mut keep).await?);
        // Files are asked for by their keys, because a whole page of them could be a gigabyte.
        let inputs: Vec<_> =
            self.list_input_keys(revision).await?.into_keys().map(Selection::One).collect();
        self.list_with(ListOptions { revision, keys_only: false }, &inputs, keep).await?;
        state.check_usable()?;
        state.check_not_emptied()?;
        let cluster = state.cluster_id().ok_or(Unreadable::NoCluster)?.clone();
        Ok(Backup { cluster, created: now(), values })
    }

    /// Reads everything, even while a restore is unfinished or the cluster's own record is damaged.
    pub async fn read_for_restore(&self) -> Result<Records, Error> {
        let records = self.read_unchecked(&Scope::Everything).await?;
        match records.check_format() {
            Err(newer @ Error::NewerFormat { .. }) => Err(newer),
            _ => Ok(records),
        }
    }

    /// Replaces the cluster's records by the backup's. On a conflict, nothing has been written.
    ///
    /// This takes many transactions. So the first marks the registry as not to be acted on, and the
    /// last takes the mark away.
    pub async fn restore(
        &self,
        seen: &Records,
        backup: &Backup,
        audit: &Audit,
    ) -> Result<WriteOutcome, Error> {
        let restoring = header_of_next_epoch(seen, &backup.cluster, Contents::BeingRestored);
        let mut clearing = self.clearing(seen);
        clearing.record(&audit.actor, [Event::new("began to restore a backup")]);
        let Some(marked_at) = self.commit_with_header(clearing, &restoring).await? else {
            return Ok(WriteOutcome::Conflict);
        };
        let mut no_other_restore = self.transaction();
        no_other_restore.if_written_at(&ClusterRecord::key(&Singleton), marked_at);

        let mut puts = Vec::new();
        for (key, bytes) in &backup.values {
            let mut txn = self.transaction();
            txn.if_absent(key).put_bytes(key, bytes.clone(), None);
            puts.push(txn);
        }
        self.commit_guarded(&no_other_restore, puts).await?;
        let assignments =
            backup.values.keys().filter_map(|key| AssignmentRecord::id_in(key.path()));
        let machines: Vec<_> = assignments.map(|id| id.machine).collect();
        self.await_machines(machines.iter().collect()).await?;

        let whole = Header { contents: Contents::Whole, ..restoring };
        no_other_restore.audit(audit);
        self.commit_with_header(no_other_restore, &whole).await?.ok_or(Error::Restoring)?;
        Ok(WriteOutcome::Stored)
    }

    /// Keeps an etcd that has lost its data from passing for a new cluster's.
    pub async fn mark_emptied(&self) -> Result<(), Error> {
        self.create_or_check_cluster().await?;
        let seen = self.read(&Scope::Policy).await?;
        let header = seen.header().ok_or(Error::Contended)?;
        let emptied = Header { contents: Contents::Emptied, ..header.clone() };
        self.replace_header(self.transaction(), &seen, &emptied).await?.or_contended()
    }

    /// Has agents follow the registry as it is, whatever they have seen before.
    pub async fn vouch_for(
        &self,
        seen: &Records,
        cluster: &ClusterId,
        audit: &Audit,
    ) -> Result<WriteOutcome, Error> {
        let mut txn = self.transaction();
        txn.audit(audit);
        self.replace_header(txn, seen, &header_of_next_epoch(seen, cluster, Contents::Whole)).await
    }

    /// Gives the machines of a backup their accounts again, in an etcd that `fleetd init` has set up.
    pub async fn readmit(&self, seen: &Records, saved: &Records) -> Result<(), Error> {
        if seen.controls().next().is_none() {
            return Ok(());
        }
        let enrolments: BTreeMap<_, _> = saved.enrolments().chain(seen.enrolments()).collect();
        let can_serve_workers = Enrolment::all_hosts_serve_workers(enrolments.values().copied());
        for (machine, enrolment) in saved.enrolments() {
            let known = seen.enrolment(machine)?;
            let current = known.unwrap_or(enrolment);
            let has_way_in = !current.is_control && seen.is_alive(machine);
            // The account comes first, because a worker that can do without deletes it as soon as it
            // is enrolled.
            if !has_way_in && (current.needs_etcd_account() || !can_serve_workers) {
                self.open_account(machine, current.is_control).await?;
            }
            if known.is_none() {
                self.store_enrolment(seen, machine, enrolment, None).await?;
            }
        }
        Ok(())
    }

    /// Deposes the leader and deletes what a restore replaces, unless a command has run since `seen`.
    fn clearing(&self, seen: &Records) -> Transaction<'_> {
        let mut txn = self.transaction();
        txn.if_not_written_after(&ClusterRecord::key(&Singleton), seen.revision);
        txn.if_not_written_after(&UnitWritesRecord::key(&Singleton), seen.revision);
        txn.if_not_written_after(&StackWritesRecord::key(&Singleton), seen.revision);
        txn.if_not_written_after(&InputWritesRecord::key(&Singleton), seen.revision);
        txn.delete(&LeaderRecord::key(&Singleton));
        let replaced = catalog::select(|kind| {
            matches!(kind.backup, InBackups::Replaced { .. })
                .then(|| Selection::folder(kind.folder))
        });
        for selection in &replaced {
            txn.delete_all(selection);
        }
        txn
    }

    async fn replace_header(
        &self,
        mut txn: Transaction<'_>,
        seen: &Records,
        header: &Header,
    ) -> Result<WriteOutcome, Error> {
        txn.if_not_written_after(&ClusterRecord::key(&Singleton), seen.revision);
        Ok(WriteOutcome::stored_if(self.commit_with_header(txn, header).await?.is_some()))
    }

    /// Commits a transaction together with the cluster's record. If that record is then stored, it
    /// gives the revision that wrote it.
    async fn commit_with_header(
        &self,
        mut txn: Transaction<'_>,
        header: &Header,
    ) -> Result<Option<i64>, Error> {
        txn.put::<ClusterRecord>(&Singleton, header);
        self.commit(txn).await?;
        // A conflict may have been with our own write, repeated after a timeout, so the record decides.
        let stored = self.get_raw::<ClusterRecord>(&Singleton).await?;
        let ours = stored.filter(|kv| kv.value() == ClusterRecord::encode(header));
        Ok(ours.map(|kv| kv.mod_revision()))
    }
}
