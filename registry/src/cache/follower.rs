//! The task that keeps a generation of the shared cache up to date, and decides when it ends.

use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use fleet_link::retry;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep_until};

use super::audit::{Audit, audit};
use super::generation::{Generation, Senders};
use crate::error::{Error, WatchEnd};
use crate::etcd::watch::{Batch, Watch};
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::key::{Key, Selection};
use crate::scope::ALL_BUT_EVENTS;

/// A generation is checked or ended this often, which limits the harm of a lost event.
const LONGEST_UNCHECKED: Duration = Duration::from_secs(60);
/// In a large cluster it is checked less often, so that audits take a few percent of etcd's time.
const AUDIT_PAUSE_PER_RECORD: Duration = Duration::from_micros(250);
/// etcd refuses requests while it has no leader. The cache waits this long for it to elect one.
const LONGEST_ELECTION: Duration = Duration::from_secs(5);
/// It ends when nobody has used it for this long, so that an idle daemon holds nothing.
const LONGEST_IDLE: Duration = Duration::from_secs(5);

/// Opens the watch, and starts the task that follows it. That task keeps the generation alive.
pub(super) async fn start_generation(registry: &Registry) -> Result<Arc<Generation>, Error> {
    let (watch, first_revision) = registry.watch_all_from_now().await?;
    let (generation, senders) = Generation::new(registry, first_revision);
    tokio::spawn(Follower { generation: generation.clone(), senders }.run(watch));
    Ok(generation)
}

struct Follower {
    generation: Arc<Generation>,
    senders: Senders,
}

/// The latest write that the watch has brought.
struct LastWrite {
    key: Key,
    revision: i64,
}

impl Follower {
    async fn run(self, watch: Watch) {
        if let Err(error) = self.follow(watch).await {
            // The next reader starts a new generation, and is told if that fails.
            tracing::debug!("the shared cache starts again: {error}");
        }
        let generation = self.generation.clone();
        // The channels close first, so that no route is added after the last has been ended.
        drop(self);
        generation.contents().routes.clear();
    }

    async fn follow(&self, mut watch: Watch) -> Result<(), Error> {
        let mut idle_checks = interval(LONGEST_IDLE);
        let mut resync_at = self.next_resync();
        let mut running_audit = JoinSet::new();
        let mut last_write = None;
        loop {
            tokio::select! {
                batch = watch.next() => match batch {
                    Ok(batch) => last_write = self.apply(batch).or(last_write),
                    Err(error) => watch = self.resume_after(error, last_write.as_ref()).await?,
                },
                () = sleep_until(resync_at), if running_audit.is_empty() => {
                    resync_at = self.next_resync();
                    if self.is_worth_auditing() {
                        let Records { revision, digest, .. } = self.generation.contents().records;
                        let registry = self.generation.registry.clone();
                        running_audit.spawn(audit(registry, revision, digest));
                    } else if !self.generation.is_listing_everything() {
                        return Ok(());
                    }
                }
                Some(verdict) = running_audit.join_next() => {
                    match verdict.unwrap_or(Audit::Failed) {
                        Audit::Failed => return Ok(()),
                        Audit::Unfinished => {}
                        Audit::Passed => {
                            // The audit was of the past. If the watch has died since, a new one
                            // brings what it has missed.
                            watch = self.watch_again().await?;
                            self.senders.audits.send_replace(());
                        }
                    }
                    resync_at = self.next_resync();
                }
                _ = idle_checks.tick() => if self.is_idle() {
                    return Ok(());
                },
                () = self.generation.retirement.notified() => return Ok(()),
            }
        }
    }

    fn next_resync(&self) -> Instant {
        let now = Instant::now();
        let usual = self.generation.registry.next_resync().min(now + LONGEST_UNCHECKED);
        let records = self.generation.count_records(&[ALL_BUT_EVENTS]);
        usual.max(now + AUDIT_PAUSE_PER_RECORD * records)
    }

    fn has_readers(&self) -> bool {
        Arc::strong_count(&self.generation) > 1
    }

    fn is_idle(&self) -> bool {
        !self.has_readers() && self.generation.last_used.borrow().elapsed() >= LONGEST_IDLE
    }

    /// A part of the cluster is simply listed again. The whole takes seconds to list and to plan.
    fn is_worth_auditing(&self) -> bool {
        self.has_readers() && self.generation.contents().is_whole()
    }

    fn apply(&self, batch: Batch) -> Option<LastWrite> {
        let revision = {
            let mut contents = self.generation.contents();
            contents.apply(&batch);
            contents.records.revision
        };
        self.senders
            .revision
            .send_if_modified(|known| std::mem::replace(known, revision) != revision);
        let last = batch.events().filter(|event| event.record.is_some()).last();
        let last = last.map(|it| LastWrite { key: Key::new(it.path), revision: it.revision });
        // This fails only if nobody is subscribed.
        self.senders.batches.send(Arc::new(batch)).ok();
        last
    }

    /// Goes on with another member, if the daemon has only found this one slow or without a leader.
    /// To list a large cluster again at such a time would make etcd slower still.
    ///
    /// A watch that has broken may mean that etcd has been restored, and that takes a listing.
    async fn resume_after(
        &self,
        error: Error,
        last_write: Option<&LastWrite>,
    ) -> Result<Watch, Error> {
        let (Error::WatchEnded(WatchEnd::ConnectionGivenUp), Some(last)) = (&error, last_write)
        else {
            return Err(error);
        };
        let registry = &self.generation.registry;
        let last_try = Instant::now() + LONGEST_ELECTION;
        let ask = (|| registry.current_revision()).retry(retry::WITH_JITTER);
        if ask.when(|_| Instant::now() < last_try).await? < self.generation.revision()
            || registry.has_lost_write(last.key.clone(), last.revision).await?
        {
            return Err(error);
        }
        // The check says nothing of a listing at a later revision.
        self.generation.contents().routes.keep_listed_by(last.revision);
        self.watch_again().await
    }

    async fn watch_again(&self) -> Result<Watch, Error> {
        self.generation.registry.watch(&[Selection::ALL], self.generation.revision()).await
    }
}
