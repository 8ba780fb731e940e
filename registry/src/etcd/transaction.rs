//! Conditional writes, and packing many independent ones into few requests.
//!
//! etcd allows 128 operations along any path through nested transactions, not in all. So writes are
//! packed as a tree: 32 bundles of 32 writes, each of up to 32 parts of 32 operations. All that one
//! request carries lands in one revision, and watchers see it together.

use etcd_client::{
    Client, Compare, CompareOp, DeleteOptions, PutOptions, Txn, TxnOp, TxnOpResponse, TxnResponse,
};
use fleet_link::SessionId;
use futures_util::future::try_join_all;

use super::list::revision_in;
use crate::error::Error;
use crate::metrics::METRICS;
use crate::registry::Registry;
use crate::schema::key::{Key, Keyspace, Range, Selection};
use crate::schema::kind::Kind;

/// The most conditions or operations at one level of the tree.
pub(crate) const FAN_OUT: usize = 32;
/// This leaves room below etcd's limit of 1.5 MiB for a request.
const MAX_REQUEST_BYTES: usize = 1024 * 1024;
/// Heartbeats wait while etcd applies a request. One of this size gives way while they are late.
const LARGE_REQUEST_BYTES: usize = 32 * 1024;
/// A generous allowance for the framing of one operation or comparison.
const OVERHEAD_BYTES: usize = 32;
/// etcd syncs concurrent requests to its disk together.
const DELETIONS_AT_ONCE: usize = 32;

/// How a write has ended that depended on records being as they were read.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteOutcome {
    Stored,
    /// Something that it depended on had changed. The caller should read and decide again.
    Conflict,
}

impl WriteOutcome {
    pub fn is_stored(self) -> bool {
        self == Self::Stored
    }

    pub(crate) fn stored_if(condition: bool) -> Self {
        if condition { Self::Stored } else { Self::Conflict }
    }

    /// For a caller that leaves it to its own caller to try again.
    pub fn or_contended(self) -> Result<(), Error> {
        if self.is_stored() { Ok(()) } else { Err(Error::Contended) }
    }
}

/// Operations that happen together, if all their conditions hold.
#[derive(Clone)]
pub(crate) struct Transaction<'a> {
    keys: &'a Keyspace,
    conditions: Vec<Compare>,
    operations: Vec<TxnOp>,
    /// An upper bound on its size in a request.
    bytes: usize,
}

impl Transaction<'_> {
    /// The key must have been last written at that revision. Revision 0 means that it is absent.
    pub fn if_written_at(&mut self, key: &Key, revision: i64) -> &mut Self {
        self.when(key, |key| Compare::mod_revision(key, CompareOp::Equal, revision))
    }

    pub fn if_absent(&mut self, key: &Key) -> &mut Self {
        self.if_written_at(key, 0)
    }

    pub fn if_exists(&mut self, key: &Key) -> &mut Self {
        self.when(key, |key| Compare::version(key, CompareOp::Greater, 0))
    }

    /// This also holds if the key has been deleted since.
    pub fn if_not_written_after(&mut self, key: &Key, revision: i64) -> &mut Self {
        let next = revision.saturating_add(1);
        self.when(key, |key| Compare::mod_revision(key, CompareOp::Less, next))
    }

    /// No selected key may have been created or changed since. etcd goes through them all for this.
    pub fn if_none_written_after(&mut self, selection: &Selection, revision: i64) -> &mut Self {
        let Range { start, end } = self.range(selection);
        let comparison = Compare::mod_revision(start, CompareOp::Less, revision + 1);
        self.conditions.push(comparison.with_range(end));
        self
    }

    pub fn if_in_session(&mut self, key: &Key, session: SessionId) -> &mut Self {
        self.when(key, |key| Compare::lease(key, CompareOp::Equal, session.0))
    }

    /// Stores a record that lasts until it is deleted.
    pub fn put<K: Kind>(&mut self, id: &K::Id, value: &K::Value) -> &mut Self {
        self.put_bytes(&K::key(id), K::encode(value), None)
    }

    /// Stores a record that ends with the session.
    pub fn put_in_session<K: Kind>(
        &mut self,
        id: &K::Id,
        value: &K::Value,
        session: SessionId,
    ) -> &mut Self {
        self.put_bytes(&K::key(id), K::encode(value), Some(session))
    }

    /// Stores a record that is encoded already.
    pub fn put_bytes(
        &mut self,
        key: &Key,
        value: Vec<u8>,
        session: Option<SessionId>,
    ) -> &mut Self {
        self.bytes += value.len();
        let options = session.map(|session| PutOptions::new().with_lease(session.0));
        let key = self.key(key);
        self.operations.push(TxnOp::put(key, value, options));
        self
    }

    /// Stores the record, or deletes it if there is no value.
    pub fn put_or_delete<K: Kind>(&mut self, id: &K::Id, value: Option<&K::Value>) -> &mut Self {
        match value {
            Some(value) => self.put::<K>(id, value),
            None => self.delete(&K::key(id)),
        }
    }

    pub fn delete(&mut self, key: &Key) -> &mut Self {
        let key = self.key(key);
        self.operations.push(TxnOp::delete(key, None));
        self
    }

    pub fn delete_all(&mut self, selection: &Selection) -> &mut Self {
        let Range { start, end } = self.range(selection);
        self.operations.push(TxnOp::delete(start, Some(DeleteOptions::new().with_range(end))));
        self
    }

    fn when(&mut self, key: &Key, compare: impl FnOnce(Vec<u8>) -> Compare) -> &mut Self {
        let key = self.key(key);
        self.conditions.push(compare(key));
        self
    }

    fn key(&mut self, key: &Key) -> Vec<u8> {
        let key = self.keys.of(key);
        self.bytes += key.len() + OVERHEAD_BYTES;
        key
    }

    fn range(&mut self, selection: &Selection) -> Range {
        let range = self.keys.range(selection);
        self.bytes += range.start.len() + range.end.len() + OVERHEAD_BYTES;
        range
    }

    fn into_txn(self) -> Txn {
        let fits_one_level = self.operations.len() <= FAN_OUT;
        let operations = if fits_one_level { self.operations } else { bundled(self.operations) };
        Txn::new().when(self.conditions).and_then(operations)
    }
}

/// Wraps each run of [`FAN_OUT`] operations in a transaction of its own.
fn bundled(operations: Vec<TxnOp>) -> Vec<TxnOp> {
    let mut operations = operations.into_iter().peekable();
    let mut bundles = Vec::new();
    while operations.peek().is_some() {
        let bundle: Vec<_> = operations.by_ref().take(FAN_OUT).collect();
        bundles.push(TxnOp::txn(Txn::new().and_then(bundle)));
    }
    bundles
}

/// The answers to the transactions directly inside one.
fn nested(response: &TxnResponse) -> impl Iterator<Item = TxnResponse> + use<> {
    response.op_responses().into_iter().filter_map(|response| match response {
        TxnOpResponse::Txn(inner) => Some(inner),
        _ => None,
    })
}

/// How some transactions have ended.
#[derive(Default)]
pub(crate) struct Committed {
    /// One for each transaction, in order.
    pub outcomes: Vec<WriteOutcome>,
    /// The revision of the last one that was stored.
    pub revision: Option<i64>,
}

impl Committed {
    /// `Stored` if all of them were.
    pub fn outcome(&self) -> WriteOutcome {
        WriteOutcome::stored_if(!self.outcomes.contains(&WriteOutcome::Conflict))
    }
}

impl Registry {
    pub(crate) fn transaction(&self) -> Transaction<'_> {
        Transaction { keys: &self.keys, conditions: Vec::new(), operations: Vec::new(), bytes: 0 }
    }

    /// Commits one transaction in a request of its own.
    pub(crate) async fn commit(&self, transaction: Transaction<'_>) -> Result<Committed, Error> {
        let response = METRICS.time("set", self.etcd.txn(transaction.into_txn())).await?;
        Ok(Committed {
            outcomes: vec![WriteOutcome::stored_if(response.succeeded())],
            revision: response.succeeded().then(|| revision_in(response.header())),
        })
    }

    /// Commits transactions that succeed or fail independently.
    pub(crate) async fn commit_each(
        &self,
        transactions: Vec<Transaction<'_>>,
    ) -> Result<Committed, Error> {
        self.commit_guarded(&self.transaction(), transactions).await
    }

    /// The same, but every request also carries `guard`'s conditions and operations. If those
    /// conditions do not hold, the error is `Superseded`.
    ///
    /// A transaction takes kilobytes of memory, so a caller with many passes a lazy iterator.
    pub(crate) async fn commit_guarded<'a>(
        &self,
        guard: &Transaction<'_>,
        transactions: impl IntoIterator<Item = Transaction<'a>>,
    ) -> Result<Committed, Error> {
        self.commit_in_requests_of(MAX_REQUEST_BYTES, guard, transactions).await
    }

    /// The same, with no more than this many bytes in a request that has several transactions.
    pub(crate) async fn commit_in_requests_of<'a>(
        &self,
        most_bytes: usize,
        guard: &Transaction<'_>,
        transactions: impl IntoIterator<Item = Transaction<'a>>,
    ) -> Result<Committed, Error> {
        let most_per_request = FAN_OUT * (FAN_OUT - guard.operations.len());
        let mut committed = Committed::default();
        let mut transactions = transactions.into_iter().peekable();
        while let Some(first) = transactions.next() {
            let mut bytes = first.bytes;
            let mut batch = vec![TxnOp::txn(first.into_txn())];
            while batch.len() < most_per_request
                && let Some(next) = transactions.next_if(|next| bytes + next.bytes <= most_bytes)
            {
                bytes += next.bytes;
                batch.push(TxnOp::txn(next.into_txn()));
            }
            let mut request = guard.clone();
            request.operations.extend(bundled(batch));
            if bytes >= LARGE_REQUEST_BYTES {
                self.etcd.yield_to_heartbeats().await;
            }

            let response = METRICS.time("set", self.etcd.txn(request.into_txn())).await?;
            if !response.succeeded() {
                return Err(Error::Superseded);
            }
            for answer in nested(&response).flat_map(|bundle| nested(&bundle)) {
                if answer.succeeded() {
                    committed.revision = Some(revision_in(response.header()));
                }
                committed.outcomes.push(WriteOutcome::stored_if(answer.succeeded()));
            }
        }
        Ok(committed)
    }

    /// Deletes the keys outside any transaction, which works even while etcd is at its quota.
    pub(crate) async fn delete_unconditionally(&self, keys: &[Key]) -> Result<(), Error> {
        for batch in keys.chunks(DELETIONS_AT_ONCE) {
            let mut requests = Vec::new();
            for key in batch {
                let key = self.keys.of(key);
                requests.push(self.etcd.call(move |mut client: Client| {
                    let key = key.clone();
                    async move { client.delete(key, None).await }
                }));
            }
            try_join_all(requests).await?;
        }
        Ok(())
    }
}
