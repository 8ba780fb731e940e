//! Follows the journals of units, and goes on to each machine that one of them moves to.
//!
//! A feed is one machine's stream for some units. It stays open after they have left, so that it has
//! their last lines, and their first if they come back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fleet_model::{MachineId, UnitName};
use fleet_proto::v1::logs_response::Gap;
use fleet_proto::v1::{JournalRequest, LogQuery, LogsResponse};
use fleet_registry::Scope;
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::past::from_machine;
use super::selection::Selection;
use crate::error::ApiError;
use crate::peer::{HostError, machine_label};
use crate::service::Service;

/// Each feed is a connection, and a journalctl on its machine.
pub(super) const MAX_FEEDS: usize = 300;
/// How often the units' machines are looked up at most, and a feed that has broken is tried again.
const PAUSE: Duration = Duration::from_millis(500);
/// Entries are held for this long, so that those of different machines come in the order of time.
const MERGE_WINDOW: Duration = Duration::from_millis(100);
const QUEUED_BATCHES: usize = 256;

type Message = Result<LogsResponse, ApiError>;

pub(super) struct Follower {
    pub service: Service,
    pub selection: Selection,
    /// Its `since` holds for the machines that are not in `read_at`.
    pub query: LogQuery,
    pub read_at: BTreeMap<MachineId, u64>,
}

impl Follower {
    /// Dropping the stream closes every feed.
    pub fn into_stream(self) -> impl Stream<Item = Message> {
        let (sender, receiver) = mpsc::channel(QUEUED_BATCHES);
        tokio::spawn(async move {
            tokio::select! {
                error = self.open_feeds(&sender) => drop(sender.send(Err(error)).await),
                () = sender.closed() => {}
            }
        });
        stream::unfold(receiver, |mut receiver| async move {
            let mut messages = vec![receiver.recv().await?];
            tokio::time::sleep(MERGE_WINDOW).await;
            messages.extend(std::iter::from_fn(|| receiver.try_recv().ok()).take(QUEUED_BATCHES));
            Some((merge(messages), receiver))
        })
    }

    /// Opens a feed wherever one of the units turns up. It returns only if there are too many.
    async fn open_feeds(&self, sender: &mpsc::Sender<Message>) -> ApiError {
        let mut subscription = self.service.subscribe(Scope::Everything);
        let mut followed = BTreeMap::<MachineId, BTreeSet<UnitName>>::new();
        let mut feeds = JoinSet::new();
        while feeds.len() <= MAX_FEEDS {
            // The open feeds need no etcd, so they go on while it is down.
            if let Ok(records) = subscription.next().await {
                for (machine, units) in self.selection.present(records) {
                    let known = followed.entry(machine.clone()).or_default();
                    let new: Vec<_> = units.difference(known).map(ToString::to_string).collect();
                    known.extend(units);
                    if !new.is_empty() {
                        let label = machine_label(records, &machine);
                        feeds.spawn(self.feed(machine, label, new, sender.clone()).run());
                    }
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
        too_many_feeds()
    }

    fn feed(
        &self,
        machine: MachineId,
        label: String,
        patterns: Vec<String>,
        sender: mpsc::Sender<Message>,
    ) -> Feed {
        let since =
            self.read_at.get(&machine).map_or(self.query.since, |seen| seen.saturating_add(1));
        let query = LogQuery { since, ..self.query.clone() };
        Feed {
            service: self.service.clone(),
            machine,
            label,
            patterns,
            query,
            sender,
            is_broken: false,
        }
    }
}

pub(super) fn too_many_feeds() -> ApiError {
    ApiError::FailedPrecondition(format!(
        "that would follow over {MAX_FEEDS} journals; pick fewer units, or one machine"
    ))
}

fn merge(messages: Vec<Message>) -> Message {
    let mut merged = LogsResponse::default();
    for message in messages {
        let LogsResponse { entries, gaps, .. } = message?;
        merged.entries.extend(entries);
        merged.gaps.extend(gaps);
    }
    merged.entries.sort_by_key(|entry| entry.time);
    Ok(merged)
}

struct Feed {
    service: Service,
    machine: MachineId,
    label: String,
    patterns: Vec<String>,
    /// Its `since` moves on with each entry, so that a new stream repeats none and misses none.
    query: LogQuery,
    sender: mpsc::Sender<Message>,
    /// Whether the client has been told of a break that still lasts.
    is_broken: bool,
}

impl Feed {
    async fn run(mut self) {
        loop {
            if let Err(error) = self.relay().await
                && !std::mem::replace(&mut self.is_broken, true)
            {
                let detail = format!("no lines come from {} for now: {error}", self.label);
                let gap = Gap { machine: self.machine.to_string(), detail, current: false };
                self.send(LogsResponse { gaps: vec![gap], ..Default::default() }).await;
            }
            tokio::time::sleep(PAUSE * 4).await;
        }
    }

    async fn relay(&mut self) -> Result<(), HostError> {
        let records = self.service.view(&Scope::Machines).await.map_err(tonic::Status::from)?;
        let host = self.service.host(&records, &self.machine)?;
        drop(records);
        let request =
            JournalRequest { patterns: self.patterns.clone(), query: Some(self.query.clone()) };
        let mut batches = host.follow_journal(request).await?;
        self.is_broken = false;
        while let Some(batch) = batches.next().await {
            let entries: Vec<_> = from_machine(batch?.entries, &self.machine).collect();
            self.query.since =
                entries.last().map_or(self.query.since, |it| it.time.saturating_add(1));
            self.send(LogsResponse { entries, ..Default::default() }).await;
        }
        Ok(())
    }

    async fn send(&self, response: LogsResponse) {
        // This fails only if the client has gone, and then the feed is about to be dropped.
        self.sender.send(Ok(response)).await.ok();
    }
}
