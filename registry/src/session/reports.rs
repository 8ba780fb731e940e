//! Keeping a machine's stored reports equal to its agent's, and writing only what differs.

use std::collections::BTreeMap;
use std::convert::Infallible;

use etcd_client::KeyValue;
use fleet_link::{Reports, SessionId, retry};
use fleet_model::{MachineCondition, MachineId};
use tokio::sync::watch;
use tokio::time::timeout_at;

use crate::error::Error;
use crate::etcd::transaction::WriteOutcome;
use crate::kinds::condition::ConditionRecord;
use crate::kinds::presence::PresenceRecord;
use crate::kinds::status::StatusRecord;
use crate::kinds::vacancy::VacancyRecord;
use crate::registry::Registry;
use crate::schema::catalog::{kind_of, reported_by};
use crate::schema::ids::UnitOnMachine;
use crate::schema::key::Key;
use crate::schema::kind::Kind;

/// What etcd holds of a machine's reports.
struct StoredReports {
    /// `None` is a record of an earlier session, which must be written again whatever it says.
    records: BTreeMap<Key, Option<Vec<u8>>>,
    revision: i64,
}

/// A record to write, or with no bytes, to delete.
struct Difference {
    key: Key,
    bytes: Option<Vec<u8>>,
}

impl StoredReports {
    fn differences_from(&self, wanted: BTreeMap<Key, Vec<u8>>) -> Vec<Difference> {
        let unwanted = self.records.keys().filter(|key| !wanted.contains_key(key));
        let deletions: Vec<_> =
            unwanted.map(|key| Difference { key: key.clone(), bytes: None }).collect();
        let wanted = wanted.into_iter().map(|(key, bytes)| Difference { key, bytes: Some(bytes) });
        let writes = wanted.filter(|record| self.records.get(&record.key) != Some(&record.bytes));
        writes.chain(deletions).collect()
    }

    fn apply(&mut self, differences: Vec<Difference>) {
        for Difference { key, bytes } in differences {
            match bytes {
                Some(bytes) => self.records.insert(key, Some(bytes)),
                None => self.records.remove(&key),
            };
        }
    }
}

fn encode(reports: &Reports, machine: &MachineId) -> BTreeMap<Key, Vec<u8>> {
    let mut records = BTreeMap::new();
    for (unit, status) in &reports.units {
        records.insert(
            StatusRecord::key(&UnitOnMachine::new(unit, machine)),
            StatusRecord::encode(status),
        );
    }
    if let Some(drain) = &reports.vacated_for {
        records.insert(VacancyRecord::key(machine), VacancyRecord::encode(drain));
    }
    if let Some(condition) = &reports.condition {
        records.insert(ConditionRecord::key(machine), ConditionRecord::encode(condition));
    }
    records
}

fn condition_in(reports: &watch::Receiver<Option<Reports>>) -> Option<MachineCondition> {
    reports.borrow().as_ref()?.condition
}

impl Registry {
    pub(super) async fn publish_reports(
        &self,
        machine: &MachineId,
        session: SessionId,
        reports: watch::Receiver<Option<Reports>>,
    ) -> Infallible {
        let warn = |error: &Error| tracing::warn!("cannot report the state of units: {error}");
        loop {
            let publish = || self.publish_until_in_doubt(machine, session, reports.clone());
            retry::until_ok(retry::WITH_JITTER, publish, warn).await;
        }
    }

    /// Reads what is stored, and then writes each change. It returns when that must be read again.
    async fn publish_until_in_doubt(
        &self,
        machine: &MachineId,
        session: SessionId,
        mut reports: watch::Receiver<Option<Reports>>,
    ) -> Result<(), Error> {
        let resync = self.next_resync();
        let first_condition = condition_in(&reports);
        let mut stored = self.read_reports(machine, session).await?;
        loop {
            self.etcd.yield_if_busy().await;
            // The new condition may be that etcd has gone back in time, and then its reports have too.
            if condition_in(&reports) != first_condition {
                return Ok(());
            }
            let wanted =
                reports.borrow_and_update().as_ref().map(|reports| encode(reports, machine));
            let differences =
                wanted.map(|wanted| stored.differences_from(wanted)).unwrap_or_default();
            if !self.write_reports(machine, session, &mut stored, differences).await?.is_stored() {
                return Ok(());
            }
            match timeout_at(resync, reports.changed()).await {
                Ok(Ok(())) => {}
                Ok(Err(_agent_has_ended)) => std::future::pending().await,
                Err(_resync_is_due) => return Ok(()),
            }
        }
    }

    async fn read_reports(
        &self,
        machine: &MachineId,
        session: SessionId,
    ) -> Result<StoredReports, Error> {
        let mut records = BTreeMap::new();
        let keep = |path: &str, kv: &KeyValue| {
            if kind_of(path).is_some() {
                let bytes = (kv.lease() == session.0).then(|| kv.value().to_vec());
                records.insert(Key::new(path), bytes);
            }
        };
        let revision = self.list(&reported_by(machine), keep).await?;
        Ok(StoredReports { records, revision })
    }

    async fn write_reports(
        &self,
        machine: &MachineId,
        session: SessionId,
        stored: &mut StoredReports,
        differences: Vec<Difference>,
    ) -> Result<WriteOutcome, Error> {
        let mut writes = Vec::new();
        for Difference { key, bytes } in &differences {
            let mut txn = self.transaction();
            // A write that timed out must not land on top of a later one.
            txn.if_not_written_after(key, stored.revision);
            match bytes {
                Some(bytes) => txn.put_bytes(key, bytes.clone(), Some(session)),
                None => txn.delete(key),
            };
            writes.push(txn);
        }
        let mut while_registered = self.transaction();
        while_registered.if_in_session(&PresenceRecord::key(machine), session);

        let committed = match self.commit_guarded(&while_registered, writes).await {
            // `destroy` waits for a status to go, and it is how a full etcd gets space back.
            Err(error) if error.is_out_of_space() => {
                let deletions = differences.into_iter().filter(|record| record.bytes.is_none());
                let keys: Vec<_> = deletions.map(|record| record.key).collect();
                self.delete_unconditionally(&keys).await?;
                return Err(error);
            }
            outcome => outcome?,
        };
        if committed.outcome().is_stored() {
            stored.revision = committed.revision.unwrap_or(stored.revision);
            stored.apply(differences);
        }
        Ok(committed.outcome())
    }
}
