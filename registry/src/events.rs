//! The history: a bounded run of records, each with a few events.

use etcd_client::{EventType, GetOptions, KeyValue};
use fleet_model::Event;
use fleet_proto::{records, v1};
use prost::Message;

use crate::key::{EVENTS, Key, Range, Selection};
use crate::mirror::Watch;
use crate::{Error, Registry, now};

/// The actor of all that no caller has done.
pub const ENGINE: &str = "engine";
const RECORDS_KEPT: i64 = 2_000;
const EVENTS_PER_RECORD: usize = 20;
/// One large command must not push all else out.
const MOST_AT_ONCE: usize = 500;
const MAX_TEXT_CHARS: usize = 500;

fn folder() -> Selection {
    Selection::Under(EVENTS.into())
}

/// The first few hundred, and a count of the rest.
pub fn bounded(events: impl IntoIterator<Item = Event>) -> Vec<Event> {
    let mut events = events.into_iter();
    let mut kept: Vec<_> = events.by_ref().take(MOST_AT_ONCE).collect();
    if let left @ 1.. = events.count() {
        kept.pop();
        let left = left + 1;
        kept.push(Event::new(format!("and {left} more at the same time")));
    }
    kept
}

fn decode(kv: &KeyValue) -> Vec<v1::Event> {
    let gap = |error| {
        vec![v1::Event {
            text: format!("some events cannot be read: {error}"),
            ..Default::default()
        }]
    };
    records::Events::decode(kv.value()).map_or_else(gap, |record| record.events)
}

/// Events, oldest first, and the revision up to which they are all.
pub type EventPage = (Vec<v1::Event>, i64);

pub struct EventWatch(Watch);

impl EventWatch {
    pub async fn next(&mut self) -> Result<EventPage, Error> {
        loop {
            let responses = self.0.next().await?;
            let changes = responses.iter().flat_map(|response| response.events());
            let added: Vec<_> = changes
                .filter(|change| change.event_type() == EventType::Put)
                .filter_map(|change| change.kv())
                .collect();
            if let Some(last) = added.last() {
                return Ok((added.iter().copied().flat_map(decode).collect(), last.mod_revision()));
            }
        }
    }
}

impl Registry {
    /// What they tell of has happened, so a failure to record it fails nothing else.
    pub async fn record(&self, actor: &str, events: impl IntoIterator<Item = Event>) {
        let stored = |Event { unit, machine, text }: &Event| v1::Event {
            time: now(),
            actor: actor.into(),
            unit: unit.as_ref().map(ToString::to_string).unwrap_or_default(),
            machine: machine.as_ref().map(ToString::to_string).unwrap_or_default(),
            text: text.chars().take(MAX_TEXT_CHARS).collect(),
        };
        let (time, nonce) =
            (std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros(), fastrand::u32(..));
        let mut writes = Vec::new();
        for (index, events) in bounded(events).chunks(EVENTS_PER_RECORD).enumerate() {
            let (key, mut txn) =
                (Key::Events(format!("{time:016x}-{nonce:08x}-{index:02}")), self.conditional());
            txn.if_written_at(&key, 0).put(
                &key,
                records::Events { events: events.iter().map(stored).collect() }.encode_to_vec(),
            );
            writes.push(txn);
        }
        if let Err(error) = self.commit(&self.conditional(), writes).await {
            tracing::warn!("the history will lack some events: {error}");
        }
    }

    /// In the order in which etcd took them, whatever the hosts' clocks say.
    pub async fn events_after(&self, revision: i64) -> Result<EventPage, Error> {
        let mut records = Vec::new();
        let now = self
            .list(vec![folder()], |_, kv| {
                records
                    .extend((kv.mod_revision() > revision).then(|| (kv.mod_revision(), decode(kv))))
            })
            .await?;
        records.sort_by_key(|(written, _)| *written);
        Ok((records.into_iter().flat_map(|(_, events)| events).collect(), now))
    }

    pub async fn watch_events(&self, after: i64) -> Result<EventWatch, Error> {
        self.watch(&[folder()], after).await.map(EventWatch)
    }

    pub(crate) async fn trim_events(&self) -> Result<(), Error> {
        let Range { start, end } = self.keys.range(&folder());
        let all = || GetOptions::new().with_range(end.clone());
        let surplus @ 1.. =
            self.etcd.get(&start, Some(all().with_count_only())).await?.count() - RECORDS_KEPT
        else {
            return Ok(());
        };
        let oldest =
            self.etcd.get(&start, Some(all().with_keys_only().with_limit(surplus))).await?;
        let mut deletions = Vec::new();
        for key in oldest.kvs().iter().filter_map(|kv| self.keys.parse(kv.key())) {
            let mut txn = self.conditional();
            txn.delete(&key);
            deletions.push(txn);
        }
        self.commit(&self.conditional(), deletions).await.map(drop)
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
