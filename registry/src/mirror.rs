//! A scope kept up to date: list, then watch, and list again when in doubt.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{Client, Event, EventType, WatchOptions, WatchResponse, WatchStream};
use futures_util::FutureExt;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::etcd::{Connection, MAX_RESPONSE_BYTES, describe};
use crate::key::{Key, Range, Selection};
use crate::{Error, News, Records, Registry, Scope};

pub struct WatchCache {
    registry: Registry,
    scope: Scope,
    records: Records,
    state: State,
    alarm: Option<Instant>,
    waker: Arc<Notify>,
}

enum State {
    Unlisted,
    Failed,
    Watching(Box<Following>),
}

struct Following {
    watch: Watch,
    relist: Option<Instant>,
    audit: Option<Instant>,
    auditor: JoinSet<bool>,
}

async fn reach(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}

impl Registry {
    /// Spread out, so that a cluster which started together does not list together.
    pub(crate) fn next_resync(&self) -> Instant {
        Instant::now() + self.resync_interval.mul_f64(1.0 - fastrand::f64() / 2.0)
    }

    pub fn mirror(&self, scope: Scope) -> WatchCache {
        let records = Records::default();
        WatchCache {
            registry: self.clone(),
            scope,
            records,
            state: State::Unlisted,
            alarm: None,
            waker: Arc::default(),
        }
    }
}

impl WatchCache {
    /// Whole and current only after an advance that succeeded.
    pub fn records(&mut self) -> &mut Records {
        &mut self.records
    }

    /// Makes the next advance pause, and then read everything again.
    pub fn distrust(&mut self) {
        self.state = State::Failed;
    }

    /// Has everything read again by then, for a caller that must judge on fresh records.
    pub fn list_again_by(&mut self, deadline: std::time::Instant) {
        if let State::Watching(following) = &mut self.state {
            following.relist = following.relist.into_iter().chain([deadline.into()]).min();
        }
    }

    /// Makes an advance end at that time, as if there were changes.
    pub fn set_alarm(&mut self, at: Option<std::time::Instant>) {
        self.alarm = at.map(Instant::from_std);
    }

    /// Lets another task make an advance end, as if there were changes.
    pub fn waker(&self) -> Arc<Notify> {
        self.waker.clone()
    }

    /// Waits for news and takes in all that has arrived. After an error, call it again.
    pub async fn advance(&mut self) -> Result<News, Error> {
        // If this call is dropped halfway, the next one lists.
        let outcome = match std::mem::replace(&mut self.state, State::Unlisted) {
            State::Unlisted => self.list().await,
            State::Failed => {
                pause_before_retry().await;
                self.list().await
            }
            State::Watching(following) => self.follow(following).await,
        };
        if outcome.is_err() {
            self.state = State::Failed;
        }
        outcome
    }

    async fn list(&mut self) -> Result<News, Error> {
        self.records.shed();
        self.records = self.registry.read_again(&self.scope, &self.records).await?;
        self.watch_afresh().await.map(|()| News::Listing)
    }

    async fn watch_afresh(&mut self) -> Result<(), Error> {
        let watch = self.registry.watch(&self.scope.watched(), self.records.revision).await?;
        let resync = Some(self.registry.next_resync());
        // The whole cluster takes seconds to list and to plan again, in which nothing is scheduled.
        let (audit, relist) =
            if matches!(self.scope, Scope::Everything) { (resync, None) } else { (None, resync) };
        self.state =
            State::Watching(Box::new(Following { watch, relist, audit, auditor: JoinSet::new() }));
        Ok(())
    }

    async fn follow(&mut self, mut following: Box<Following>) -> Result<News, Error> {
        let mut news = None;
        // It changes when all the others may have.
        let cluster_key = self.registry.keys.of(&Key::Cluster);
        loop {
            let Following { watch, relist, audit, auditor } = &mut *following;
            let responses = tokio::select! {
                responses = watch.next() => responses?,
                () = reach(*relist) => return self.list().await,
                () = reach(*audit) => {
                    *audit = None;
                    auditor.spawn(self.registry.audit(&self.records));
                    continue;
                }
                Some(is_whole) = auditor.join_next() => return match is_whole {
                    // The audit was of the past. A new watch brings what a dead one has not.
                    Ok(true) => self.watch_afresh().await.map(|()| News::Audit),
                    _ => self.list().await,
                },
                () = self.waker.notified() => {
                    self.state = State::Watching(following);
                    return Ok(News::Changes);
                }
                () = reach(self.alarm) => {
                    (self.state, self.alarm) = (State::Watching(following), None);
                    return Ok(News::Changes);
                }
            };
            for event in responses.iter().flat_map(WatchResponse::events) {
                // An agent's watches are not in step with each other, and a deletion stops a
                // workload. So it acts on a fresh listing, which is of one moment.
                let may_stop_a_unit = matches!(self.scope, Scope::Agent { .. })
                    && event.event_type() == EventType::Delete;
                if may_stop_a_unit || event.kv().is_some_and(|kv| kv.key() == cluster_key) {
                    return self.list().await;
                }
                news = news.max(self.absorb(event));
            }
            let Some(news) = news else { continue };

            self.registry.fetch_references(&self.scope, &mut self.records, false).await?;
            if !self.scope.lists_texts() {
                let used: BTreeSet<_> = self.records.texts_in_use().collect();
                self.records.texts.retain(|id, _| used.contains(id));
            }
            self.state = State::Watching(following);
            return Ok(news);
        }
    }

    fn absorb(&mut self, event: &Event) -> Option<News> {
        let kv = event.kv()?;
        self.records.revision = self.records.revision.max(kv.mod_revision());
        let key = self.registry.keys.parse(kv.key()).filter(|key| self.scope.keeps(key))?;
        Some(self.records.take_in(key, (event.event_type() == EventType::Put).then_some(kv)))
    }
}

pub(crate) async fn pause_before_retry() {
    sleep(Duration::from_millis(fastrand::u64(250..750))).await;
}

pub(crate) struct Watch {
    stream: WatchStream,
    failures: watch::Receiver<Connection>,
}

impl Registry {
    /// Watches for what happens after `revision`.
    pub(crate) async fn watch(&self, what: &[Selection], revision: i64) -> Result<Watch, Error> {
        let ranges: Vec<_> = what.iter().map(|selection| self.keys.range(selection)).collect();
        let open = |client| Watch::open(client, self.etcd.failures(), ranges.clone(), revision + 1);
        self.etcd.call(open).await
    }
}

impl Watch {
    async fn open(
        client: Client,
        failures: watch::Receiver<Connection>,
        mut ranges: Vec<Range>,
        from: i64,
    ) -> Result<Self, etcd_client::Error> {
        let options = |end| Some(WatchOptions::new().with_range(end).with_start_revision(from));
        let mut client = client.watch_client().max_decoding_message_size(MAX_RESPONSE_BYTES);
        let Range { start, end } = ranges.pop().unwrap_or_default();
        let mut stream = client.watch(start, options(end)).await?;
        for Range { start, end } in ranges {
            stream.watch(start, options(end)).await?;
        }
        Ok(Self { stream, failures })
    }

    /// Waits for any event, but no longer than `limit`, in case one is lost.
    pub async fn await_event(&mut self, limit: Duration) -> Result<(), Error> {
        let event = async {
            while self.next().await?.iter().all(|response| response.events().is_empty()) {}
            Ok(())
        };
        tokio::time::timeout(limit, event).await.unwrap_or(Ok(()))
    }

    /// Waits for a response, and returns it with any others that are ready.
    pub async fn next(&mut self) -> Result<Vec<WatchResponse>, Error> {
        const MOST_AT_ONCE: usize = 1_000;
        let first = tokio::select! {
            message = self.stream.message() => message,
            _ = self.failures.changed() => {
                return Err(Error::WatchEnded("its connection was given up".into()));
            }
        };
        let ready = std::iter::from_fn(|| self.stream.message().now_or_never());
        std::iter::once(first).chain(ready).take(MOST_AT_ONCE).map(checked).collect()
    }
}

fn checked(
    message: Result<Option<WatchResponse>, etcd_client::Error>,
) -> Result<WatchResponse, Error> {
    Err(Error::WatchEnded(match message {
        Ok(Some(response)) if response.compact_revision() != 0 => "history was compacted".into(),
        Ok(Some(response)) if response.canceled() => response.cancel_reason().into(),
        Ok(Some(response)) => return Ok(response),
        Ok(None) => "etcd closed it".into(),
        Err(error) => describe(&error),
    }))
}
