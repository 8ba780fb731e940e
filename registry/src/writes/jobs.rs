//! Storing jobs. Operators ask for runs and cancel them, and the leader does the rest.

use fleet_model::stack::Ownership;
use fleet_model::{FileContents, Job, JobWrite, Unit, UnitName, Write};

use super::files::if_inputs_unchanged;
use super::units::{add_unit_write, if_unit_unchanged};
use crate::audit::Audit;
use crate::error::Error;
use crate::etcd::transaction::{Transaction, WriteOutcome};
use crate::kinds::job::JobRecord;
use crate::kinds::run::{RunId, RunRecord};
use crate::kinds::text::TextRecord;
use crate::kinds::unit_writes::UnitWritesRecord;
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::ids::Singleton;
use crate::schema::kind::Kind;

/// How many runs are kept of all the jobs that no longer exist, such as the copies of `fleetctl run`.
const ORPHANED_RUNS_KEPT: usize = 1000;

impl Registry {
    /// Stores the job's record, unless that or its unit has changed since `seen`. If `unit` is given,
    /// it is stored too, so that a copy never exists without the record that has it deleted.
    pub async fn store_job(
        &self,
        seen: &Records,
        name: &UnitName,
        job: &Job,
        unit: Option<(&Unit, &FileContents)>,
        audit: &Audit,
    ) -> Result<WriteOutcome, Error> {
        let mut txn = self.transaction();
        if_job_unchanged(&mut txn, seen, name);
        txn.put::<JobRecord>(name, job).audit(audit);

        if let Some((unit, files)) = unit {
            self.ensure_cluster(seen).await?;
            if unit.spec.has_inputs() {
                self.store_files(&unit.spec.file.manifest().digests().collect(), files).await?;
                if_inputs_unchanged(&mut txn, seen);
            }
            txn.put::<TextRecord>(&unit.intent.text, &unit.spec.file);
            txn.put::<UnitWritesRecord>(&Singleton, &());
            let write = Write::Put(unit.clone(), None);
            add_unit_write(&mut txn, seen, name, &write, &seen.ownership(name));
        }
        Ok(self.commit(txn).await?.outcome())
    }

    /// The oldest runs of jobs that no longer exist, and those of their records that cannot be read.
    pub(crate) fn deletions_of_old_runs(&self, seen: &Records) -> Vec<Transaction<'_>> {
        let jobs = seen.table::<JobRecord>();
        let runs = seen.table::<RunRecord>();
        let mut orphans: Vec<_> =
            runs.entries.iter().filter(|(id, _)| !jobs.exists(&id.job)).collect();
        // A restore writes them all at one revision, so the time comes second.
        orphans.sort_by_key(|(_, entry)| (entry.created, entry.value.due));
        let surplus = orphans.into_iter().rev().skip(ORPHANED_RUNS_KEPT).map(|(id, _)| id);

        let damaged_runs = runs.damaged.keys().filter(|id| !seen.has_unit(&id.job));
        let damaged_jobs = jobs.damaged.keys().filter(|name| !seen.has_unit(name));
        let keys =
            surplus.chain(damaged_runs).map(RunRecord::key).chain(damaged_jobs.map(JobRecord::key));

        let mut deletions = Vec::new();
        for key in keys {
            let mut txn = self.transaction();
            txn.if_not_written_after(&key, seen.revision).delete(&key);
            deletions.push(txn);
        }
        deletions
    }
}

fn if_job_unchanged(txn: &mut Transaction, seen: &Records, name: &UnitName) {
    if_unit_unchanged(txn, seen, name);
    txn.if_written_at(&JobRecord::key(name), seen.table::<JobRecord>().written_at(name));
}

/// Adds the write, on the condition that the job and its unit are as `seen`. The runs that it pushes
/// out of the history are deleted with it.
pub(crate) fn add_job_write(txn: &mut Transaction, seen: &Records, write: &JobWrite) {
    let JobWrite { name, job, ended, deletes_unit } = write;
    if_job_unchanged(txn, seen, name);
    txn.put_or_delete::<JobRecord>(name, job.as_ref());
    if *deletes_unit {
        add_unit_write(txn, seen, name, &Write::Delete, &Ownership::default());
    }
    for run in ended {
        txn.put::<RunRecord>(&RunId::new(name, run.number), run);
        if let Some(old) = run.number.checked_sub(Job::RUNS_KEPT) {
            txn.delete(&RunRecord::key(&RunId::new(name, old)));
        }
    }
}
