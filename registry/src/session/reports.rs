//! Reading and writing a machine's reports, each as a record that ends with its session.

use etcd_client::KeyValue;
use fleet_link::{Report, ReportChanges, ReportSubject, SessionId, StoredReports};
use fleet_model::MachineId;

use crate::error::Error;
use crate::etcd::transaction::Transaction;
use crate::kinds::condition::ConditionRecord;
use crate::kinds::presence::PresenceRecord;
use crate::kinds::status::StatusRecord;
use crate::kinds::vacancy::VacancyRecord;
use crate::registry::Registry;
use crate::schema::catalog::reported_by;
use crate::schema::ids::UnitOnMachine;
use crate::schema::key::Key;
use crate::schema::kind::Kind;

pub(super) fn key_of(subject: &ReportSubject, machine: &MachineId) -> Key {
    match subject {
        ReportSubject::Unit(unit) => StatusRecord::key(&UnitOnMachine::new(unit, machine)),
        ReportSubject::Vacancy => VacancyRecord::key(machine),
        ReportSubject::Condition => ConditionRecord::key(machine),
    }
}

fn encode(report: &Report) -> Vec<u8> {
    match report {
        Report::Status(status) => StatusRecord::encode(status),
        Report::VacatedFor(drain) => VacancyRecord::encode(drain),
        Report::Condition(condition) => ConditionRecord::encode(condition),
    }
}

/// Stores or deletes one report, unless that has been written after `revision`.
pub(super) fn add_report(
    txn: &mut Transaction,
    key: &Key,
    report: Option<&Report>,
    session: SessionId,
    revision: i64,
) {
    txn.if_not_written_after(key, revision);
    match report {
        Some(report) => txn.put_bytes(key, encode(report), Some(session)),
        None => txn.delete(key),
    };
}

/// What the record is about, and what it says if that can be read.
fn decode(path: &str, bytes: &[u8]) -> Option<(ReportSubject, Option<Report>)> {
    if let Some(id) = StatusRecord::id_in(path) {
        let status = StatusRecord::decode(&id, bytes).ok();
        return Some((ReportSubject::Unit(id.unit), status.map(Report::Status)));
    }
    if let Some(id) = VacancyRecord::id_in(path) {
        let drain = VacancyRecord::decode(&id, bytes).ok();
        return Some((ReportSubject::Vacancy, drain.map(Report::VacatedFor)));
    }
    let condition = ConditionRecord::decode(&ConditionRecord::id_in(path)?, bytes).ok();
    Some((ReportSubject::Condition, condition.map(Report::Condition)))
}

impl Registry {
    pub async fn reports_of(
        &self,
        machine: &MachineId,
        session: SessionId,
    ) -> Result<StoredReports, Error> {
        let mut stored = StoredReports::default();
        let keep = |path: &str, kv: &KeyValue| {
            if let Some((subject, report)) = decode(path, kv.value()) {
                stored.reports.insert(subject, report.filter(|_| kv.lease() == session.0));
            }
        };
        stored.revision = self.list(&reported_by(machine), keep).await?;
        Ok(stored)
    }

    /// Does what [`fleet_link::ReportStore::write_reports`] promises.
    pub async fn store_reports(
        &self,
        machine: &MachineId,
        session: SessionId,
        changes: &ReportChanges,
        revision: i64,
    ) -> Result<Option<i64>, Error> {
        let mut writes = Vec::new();
        for (subject, report) in changes {
            let mut txn = self.transaction();
            add_report(&mut txn, &key_of(subject, machine), report.as_ref(), session, revision);
            writes.push(txn);
        }
        let mut while_registered = self.transaction();
        while_registered.if_in_session(&PresenceRecord::key(machine), session);

        let committed = match self.commit_guarded(&while_registered, writes).await {
            // `destroy` waits for a status to go, and it is how a full etcd gets space back.
            Err(error) if error.is_out_of_space() => {
                let deletions = changes.iter().filter(|(_, report)| report.is_none());
                let keys: Vec<_> = deletions.map(|(subject, _)| key_of(subject, machine)).collect();
                self.delete_unconditionally(&keys).await?;
                return Err(error);
            }
            outcome => outcome?,
        };
        // The machine's next changes gather meanwhile, and so take fewer writes.
        self.etcd.yield_if_busy().await;
        Ok(committed.outcome().is_stored().then(|| committed.revision.unwrap_or(revision)))
    }
}
