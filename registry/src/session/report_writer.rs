//! Writing the reports of many workers together.
//!
//! Most of what a small write costs is the request itself: a round of Raft, a sync on each member,
//! and a turn of every watcher. After a failover, a thousand workers each have one or two reports.

use std::sync::Arc;
use std::time::Duration;

use fleet_link::{ReportChanges, SessionId};
use fleet_model::MachineId;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::reports::{add_report, key_of};
use crate::error::Error;
use crate::etcd::transaction::{FAN_OUT, Transaction, WriteOutcome};
use crate::kinds::presence::PresenceRecord;
use crate::registry::Registry;
use crate::schema::kind::Kind;

/// A batch takes no more workers once it has this many reports. Heartbeats wait while etcd applies it.
const FULL_BATCH: usize = 500;
/// The next batch gathers for this long for each worker of the last one. So a worker that reports
/// alone hardly waits, and the batches grow with the load.
const GATHERING_PER_WORKER: Duration = Duration::from_millis(5);
const LONGEST_GATHERING: Duration = Duration::from_millis(500);

/// One worker's call of [`fleet_link::ReportStore::write_reports`].
pub struct ReportWrite {
    pub machine: MachineId,
    pub session: SessionId,
    pub changes: ReportChanges,
    pub revision: i64,
}

/// A write that waits for its batch. Dropping it has its sender make the write by itself.
struct Waiting {
    write: Arc<ReportWrite>,
    stored_at: oneshot::Sender<i64>,
}

pub struct ReportWriter {
    registry: Registry,
    queue: mpsc::UnboundedSender<Waiting>,
}

impl ReportWriter {
    /// Starts the task that sends the batches. That ends when this is dropped.
    pub fn start(registry: Registry) -> Self {
        let (queue, waiting) = mpsc::unbounded_channel();
        tokio::spawn(send_batches(registry.clone(), waiting));
        Self { registry, queue }
    }

    /// Does what [`fleet_link::ReportStore::write_reports`] promises.
    pub async fn write(&self, write: ReportWrite) -> Result<Option<i64>, Error> {
        let write = Arc::new(write);
        let (stored_at, batched) = oneshot::channel();
        // If the task has gone, the answer's channel closes at once.
        self.queue.send(Waiting { write: write.clone(), stored_at }).ok();
        if let Ok(revision) = batched.await {
            // The machine's next changes gather meanwhile, and so take fewer writes.
            self.registry.etcd.yield_if_busy().await;
            return Ok(Some(revision));
        }
        // Alone, the write shows what is wrong with it, and cannot fail for another worker's fault.
        let ReportWrite { machine, session, changes, revision } = &*write;
        self.registry.store_reports(machine, *session, changes, *revision).await
    }
}

async fn send_batches(registry: Registry, mut queue: mpsc::UnboundedReceiver<Waiting>) {
    while let Some(first) = queue.recv().await {
        let mut reports = first.write.changes.len();
        let mut batch = vec![first];
        while reports < FULL_BATCH
            && let Ok(next) = queue.try_recv()
        {
            reports += next.write.changes.len();
            batch.push(next);
        }
        // A worker that has lost patience sends its reports again.
        batch.retain(|waiting| !waiting.stored_at.is_closed());
        let workers = batch.len().try_into().unwrap_or(u32::MAX);
        if let Err(error) = send(&registry, batch).await {
            tracing::debug!("a batch of reports has failed: {error}");
        }
        if reports < FULL_BATCH {
            sleep(GATHERING_PER_WORKER.saturating_mul(workers).min(LONGEST_GATHERING)).await;
        }
    }
}

/// Answers the workers whose reports have all been stored.
async fn send(registry: &Registry, batch: Vec<Waiting>) -> Result<(), Error> {
    let by_worker: Vec<_> = batch.iter().map(|it| transactions_for(registry, &it.write)).collect();
    let counts: Vec<_> = by_worker.iter().map(Vec::len).collect();
    let committed = registry.commit_each(by_worker.into_iter().flatten().collect()).await?;
    let Some(revision) = committed.revision else { return Ok(()) };

    let mut outcomes = committed.outcomes.into_iter();
    for (waiting, count) in batch.into_iter().zip(counts) {
        let own: Vec<_> = outcomes.by_ref().take(count).collect();
        if own == vec![WriteOutcome::Stored; count] {
            // Its sender may have lost patience.
            waiting.stored_at.send(revision).ok();
        }
    }
    Ok(())
}

/// Each has a condition for the session, and one for each of its reports.
fn transactions_for<'a>(registry: &'a Registry, write: &ReportWrite) -> Vec<Transaction<'a>> {
    let ReportWrite { machine, session, changes, revision } = write;
    let mut transactions = Vec::new();
    for changes in Vec::from_iter(changes).chunks(FAN_OUT - 1) {
        let mut txn = registry.transaction();
        txn.if_in_session(&PresenceRecord::key(machine), *session);
        for (subject, report) in changes {
            let key = key_of(subject, machine);
            add_report(&mut txn, &key, report.as_ref(), *session, *revision);
        }
        transactions.push(txn);
    }
    transactions
}
