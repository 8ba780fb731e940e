//! The history that `fleetctl events` shows: a bounded run of records, each with a few events.

use std::sync::atomic::{AtomicU32, Ordering};

use etcd_client::{GetOptions, KeyValue};
use fleet_model::Event;
use fleet_proto::{format_optional, v1};

use crate::clock::{now, since_epoch};
use crate::error::Error;
use crate::etcd::transaction::Transaction;
use crate::etcd::watch::Watch;
use crate::kinds::events::EventsRecord;
use crate::registry::Registry;
use crate::schema::key::{Key, Range};
use crate::schema::kind::Kind;

/// The actor of all that no caller has done.
pub const ENGINE: &str = "engine";
const RECORDS_KEPT: i64 = 2_000;
const EVENTS_PER_RECORD: usize = 20;
/// One large command must not push everything else out of the history.
const MOST_AT_ONCE: usize = 500;
const MAX_TEXT_CHARS: usize = 500;

/// Some events, oldest first, and the revision up to which no others are missing.
pub type EventPage = (Vec<v1::Event>, i64);

/// Keeps the first few hundred events, and replaces the rest by a count of them.
pub fn bounded(events: impl IntoIterator<Item = Event>) -> Vec<Event> {
    let mut events = events.into_iter();
    let mut kept: Vec<_> = events.by_ref().take(MOST_AT_ONCE).collect();
    let surplus = events.count();
    if surplus > 0 {
        // The count takes the place of the last event.
        kept.pop();
        kept.push(Event::new(format!("and {} more at the same time", surplus + 1)));
    }
    kept
}

/// A record that cannot be read shows as one event that says so.
fn decode(path: &str, bytes: &[u8]) -> Vec<v1::Event> {
    let id = EventsRecord::id_in(path).unwrap_or_default();
    EventsRecord::decode(&id, bytes).unwrap_or_else(|error| {
        let text = format!("some events cannot be read: {error}");
        vec![v1::Event { text, ..Default::default() }]
    })
}

fn encode(actor: &str, event: &Event) -> v1::Event {
    v1::Event {
        time: now(),
        actor: actor.into(),
        unit: format_optional(event.unit.as_ref()),
        machine: format_optional(event.machine.as_ref()),
        stack: format_optional(event.stack.as_ref()),
        text: event.text.chars().take(MAX_TEXT_CHARS).collect(),
    }
}

/// Follows the events as they are recorded.
pub struct EventWatch(Watch);

impl EventWatch {
    pub async fn next(&mut self) -> Result<EventPage, Error> {
        loop {
            let batch = self.0.next().await?;
            let mut events = Vec::new();
            let mut last_revision = None;
            for change in batch.events() {
                let Some(record) = change.record else { continue };
                events.extend(decode(change.path, record.bytes));
                last_revision = Some(change.revision);
            }
            if let Some(revision) = last_revision {
                return Ok((events, revision));
            }
        }
    }
}

impl Transaction<'_> {
    /// Adds the records that hold these events.
    pub(crate) fn record(
        &mut self,
        actor: &str,
        events: impl IntoIterator<Item = Event>,
    ) -> &mut Self {
        for events in bounded(events).chunks(EVENTS_PER_RECORD) {
            let id = next_record_id();
            let events = events.iter().map(|event| encode(actor, event)).collect();
            self.put::<EventsRecord>(&id, &events);
        }
        self
    }
}

/// IDs sort by time, so that the oldest records are easy to find. The count keeps the records of one
/// microsecond in order, and the nonce tells hosts apart.
fn next_record_id() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let time = since_epoch().as_micros();
    let count = COUNT.fetch_add(1, Ordering::Relaxed);
    let nonce = fastrand::u32(..);
    format!("{time:016x}-{count:08x}-{nonce:08x}")
}

impl Registry {
    /// Adds events to the history. What they tell of has happened already, so a failure to record
    /// them is logged, and fails nothing else. A command's own events go with its write instead.
    pub async fn record(&self, actor: &str, events: impl IntoIterator<Item = Event>) {
        let events = bounded(events);
        if events.is_empty() {
            return;
        }
        let mut txn = self.transaction();
        txn.record(actor, events);
        if let Err(error) = self.commit(txn).await {
            tracing::warn!("the history will lack some events: {error}");
        }
    }

    /// The events after a revision, in the order in which etcd took them, whatever the hosts' clocks
    /// say.
    pub async fn events_after(&self, revision: i64) -> Result<EventPage, Error> {
        let mut records = Vec::new();
        let keep_if_newer = |path: &str, kv: &KeyValue| {
            if kv.mod_revision() > revision {
                records.push((kv.mod_revision(), decode(path, kv.value())));
            }
        };
        let listed_at = self.list(&[EventsRecord::all()], keep_if_newer).await?;
        records.sort_by_key(|(written_at, _)| *written_at);
        let events = records.into_iter().flat_map(|(_, events)| events).collect();
        Ok((events, listed_at))
    }

    pub async fn watch_events(&self, after: i64) -> Result<EventWatch, Error> {
        self.watch(&[EventsRecord::all()], after).await.map(EventWatch)
    }

    /// Deletes the oldest records of events, if there are too many.
    pub(crate) async fn trim_events(&self) -> Result<(), Error> {
        let Range { start, end } = self.keys.range(&EventsRecord::all());
        let all = GetOptions::new().with_range(end);
        let count = self.etcd.get(&start, all.clone().with_count_only()).await?.count();
        let surplus = count - RECORDS_KEPT;
        if surplus <= 0 {
            return Ok(());
        }
        let oldest = self.etcd.get(&start, all.with_keys_only().with_limit(surplus)).await?;
        let mut deletions = Vec::new();
        for kv in oldest.kvs() {
            let Some(path) = self.keys.path_in(kv.key()) else { continue };
            let mut txn = self.transaction();
            txn.delete(&Key::new(path));
            deletions.push(txn);
        }
        self.commit_each(deletions).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_short_and_says_so() {
        let flood = |count| bounded(vec![Event::new("started"); count]);
        assert_eq!(flood(500).len(), 500);
        assert_eq!(flood(503)[499..], [Event::new("and 4 more at the same time")]);
    }
}
