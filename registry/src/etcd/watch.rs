//! Watching ranges of keys.

use std::sync::Arc;
use std::time::Duration;

use etcd_client::{Client, Event, EventType, WatchOptions, WatchResponse, WatchStream};
use futures_util::FutureExt;
use tokio::sync::watch;

use super::client::{Connection, MAX_RESPONSE_BYTES};
use super::list::revision_in;
use crate::error::{Error, WatchEnd};
use crate::registry::Registry;
use crate::schema::key::{Keyspace, Range, Selection};
use crate::schema::table::RawRecord;

/// A reader takes no more responses than this before it acts on them.
const MOST_RESPONSES_AT_ONCE: usize = 1_000;
/// It also stops at the end of the revision that brings it to this many events. A reader that has
/// fallen far behind would otherwise hold a decoded copy of all that it has missed.
const ENOUGH_EVENTS_AT_ONCE: usize = 5_000;

/// A stream of changes. It does not resume: after an error, the reader lists again.
pub(crate) struct Watch {
    stream: WatchStream,
    keys: Keyspace,
    connection_changes: watch::Receiver<Connection>,
    /// The rest of a response that was too long for the last batch.
    left_over: Option<Piece>,
}

/// The changes that had arrived when a reader asked. A revision is never split between batches.
pub(crate) struct Batch {
    pieces: Vec<Piece>,
    keys: Keyspace,
}

/// A run of one response's events.
struct Piece {
    response: Arc<WatchResponse>,
    indices: std::ops::Range<usize>,
}

impl Piece {
    fn whole(response: WatchResponse) -> Self {
        Self { indices: 0..response.events().len(), response: Arc::new(response) }
    }

    fn events(&self) -> &[Event] {
        &self.response.events()[self.indices.clone()]
    }

    /// Keeps at least `count` events, and returns those of later revisions, if there are any.
    fn split_off_after(&mut self, count: usize) -> Option<Self> {
        let revision = |event: &Event| event.kv().map(|kv| kv.mod_revision());
        let last_kept = revision(self.events().get(count.checked_sub(1)?)?);
        let later = self.events()[count..].iter().position(|it| revision(it) != last_kept)?;
        let split = self.indices.start + count + later;
        let rest = Self { response: self.response.clone(), indices: split..self.indices.end };
        self.indices.end = split;
        Some(rest)
    }
}

/// One write or deletion.
pub(crate) struct WatchEvent<'a> {
    pub path: &'a str,
    /// The record as it now is. It is `None` if the record has been deleted.
    pub record: Option<RawRecord<'a>>,
    pub revision: i64,
    /// The response that has brought it, and its place there.
    response: &'a Arc<WatchResponse>,
    index: usize,
}

impl Batch {
    pub fn events(&self) -> impl Iterator<Item = WatchEvent<'_>> {
        self.pieces.iter().flat_map(|piece| {
            piece.indices.clone().filter_map(|index| {
                let event = &piece.response.events()[index];
                let kv = event.kv()?;
                Some(WatchEvent {
                    path: self.keys.path_in(kv.key())?,
                    record: (event.event_type() == EventType::Put).then(|| kv.into()),
                    revision: kv.mod_revision(),
                    response: &piece.response,
                    index,
                })
            })
        })
    }

    /// A batch for some of this one's events. They are shared, and not copied.
    pub fn empty_like(&self) -> Self {
        Self { pieces: Vec::new(), keys: self.keys.clone() }
    }

    pub fn push(&mut self, event: &WatchEvent) {
        let indices = event.index..event.index + 1;
        self.pieces.push(Piece { response: event.response.clone(), indices });
    }

    pub fn append(&mut self, later: Self) {
        self.pieces.extend(later.pieces);
    }
}

impl Registry {
    /// Watches for what happens after `revision`.
    pub(crate) async fn watch(
        &self,
        selections: &[Selection],
        revision: i64,
    ) -> Result<Watch, Error> {
        let ranges: Vec<_> =
            selections.iter().map(|selection| self.keys.range(selection)).collect();
        self.etcd
            .call(|client| self.open_watch(client, ranges.clone(), revision.saturating_add(1)))
            .await
    }

    /// Watches all of the cluster's keys from now on, and says which revision "now" is.
    ///
    /// A watch that starts in the past joins a group that etcd serves only every 100 ms until it has
    /// caught up. This one never does.
    pub(crate) async fn watch_all_from_now(&self) -> Result<(Watch, i64), Error> {
        const NOW: i64 = 0;
        let all = self.keys.range(&Selection::ALL);
        let open = |client| async {
            let mut watch = self.open_watch(client, vec![all.clone()], NOW).await?;
            let confirmation = watch.stream.message().await?;
            Ok((watch, confirmation))
        };
        let (watch, confirmation) = self.etcd.call(open).await?;
        let confirmation = check(Ok(confirmation))?;
        Ok((watch, revision_in(confirmation.header())))
    }

    async fn open_watch(
        &self,
        client: Client,
        mut ranges: Vec<Range>,
        start_revision: i64,
    ) -> Result<Watch, etcd_client::Error> {
        let connection_changes = self.etcd.connection_changes();
        let options =
            |end| Some(WatchOptions::new().with_range(end).with_start_revision(start_revision));
        let mut client = client.watch_client().max_decoding_message_size(MAX_RESPONSE_BYTES);
        let Range { start, end } = ranges.pop().unwrap_or_default();
        let mut stream = client.watch(start, options(end)).await?;
        for Range { start, end } in ranges {
            stream.watch(start, options(end)).await?;
        }
        Ok(Watch { stream, keys: self.keys.clone(), connection_changes, left_over: None })
    }
}

impl Watch {
    /// Waits for a response, and returns it with any others that are ready. It may hold no events.
    pub async fn next(&mut self) -> Result<Batch, Error> {
        let mut unread = match self.left_over.take() {
            Some(left_over) => left_over,
            None => Piece::whole(self.next_response().await?),
        };
        let mut pieces = Vec::new();
        let mut event_count = 0;
        loop {
            self.left_over = unread.split_off_after(ENOUGH_EVENTS_AT_ONCE - event_count);
            event_count += unread.events().len();
            pieces.push(unread);
            if event_count >= ENOUGH_EVENTS_AT_ONCE || pieces.len() >= MOST_RESPONSES_AT_ONCE {
                break;
            }
            let Some(ready) = self.stream.message().now_or_never() else { break };
            unread = Piece::whole(check(ready)?);
        }
        Ok(Batch { pieces, keys: self.keys.clone() })
    }

    async fn next_response(&mut self) -> Result<WatchResponse, Error> {
        tokio::select! {
            message = self.stream.message() => check(message),
            _ = self.connection_changes.changed() => {
                Err(Error::WatchEnded(WatchEnd::ConnectionGivenUp))
            }
        }
    }

    /// Waits for any event, but no longer than `limit`, in case one has been lost.
    pub async fn await_event(&mut self, limit: Duration) -> Result<(), Error> {
        let event = async {
            while self.next().await?.events().next().is_none() {}
            Ok(())
        };
        tokio::time::timeout(limit, event).await.unwrap_or(Ok(()))
    }
}

fn check(
    message: Result<Option<WatchResponse>, etcd_client::Error>,
) -> Result<WatchResponse, Error> {
    let end = match message {
        Ok(Some(response)) if response.compact_revision() != 0 => WatchEnd::Compacted,
        Ok(Some(response)) if response.canceled() => {
            WatchEnd::Cancelled(response.cancel_reason().into())
        }
        Ok(Some(response)) => return Ok(response),
        Ok(None) => WatchEnd::Closed,
        Err(error) => WatchEnd::Failed(error.into()),
    };
    Err(Error::WatchEnded(end))
}
