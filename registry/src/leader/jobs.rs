//! Storing the progress of jobs.

use fleet_model::{Event, JobWrite, RunOutcome};

use crate::error::{Error, RefusalKind};
use crate::events::ENGINE;
use crate::kinds::placement::PlacementRecord;
use crate::leader::election::{Leadership, Stored};
use crate::metrics::METRICS;
use crate::records::Records;
use crate::schema::kind::Kind;
use crate::writes::jobs::add_job_write;

impl Leadership {
    /// Stores each write, unless what it was made from has changed since `seen`. Such a change brings
    /// another decision.
    pub async fn store_jobs(&self, seen: &Records, writes: &[JobWrite]) -> Result<Stored, Error> {
        let mut transactions = Vec::new();
        for write in writes {
            let mut txn = self.registry.transaction();
            add_job_write(&mut txn, seen, write);
            // The plan that has just been stored may have begun to move the job.
            let placed_at = seen.table::<PlacementRecord>().written_at(&write.name);
            txn.if_written_at(&PlacementRecord::key(&write.name), placed_at);
            transactions.push(txn);
        }
        let committed =
            match self.registry.commit_guarded(&self.while_leading(), transactions).await {
                // A full etcd must not keep the leader from its deletions.
                Err(error) if error.is_refusal(RefusalKind::OutOfSpace) => {
                    return Ok(Stored::default());
                }
                outcome => outcome?,
            };

        let stored = writes.iter().zip(committed.outcomes).filter(|(_, it)| it.is_stored());
        let events: Vec<_> = stored.flat_map(|(write, _)| announce(write)).collect();
        self.registry.record(ENGINE, events).await;
        Ok(Stored(committed.revision))
    }
}

/// Logs and counts the runs that have ended. Only the bad ones become events, or a job that runs every
/// minute would push all else out of the history.
fn announce(JobWrite { name, ended, .. }: &JobWrite) -> Vec<Event> {
    let mut events = Vec::new();
    for run in ended {
        tracing::info!(unit = %name, "{name}: {run}");
        METRICS.job_runs.of(run.state()).inc();
        if run.outcome().is_some_and(RunOutcome::is_bad) {
            events.push(Event::new(run.to_string()).of(name).on(run.machine()));
        }
    }
    events
}
