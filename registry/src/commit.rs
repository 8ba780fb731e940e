//! Many independent conditional writes in few transactions.
//!
//! etcd allows 128 operations along any path through nested transactions, not in all. So writes
//! are packed as a tree: 32 bundles of 32 writes, each of up to 32 parts of 32 operations. All
//! that one transaction carries lands in one revision, and watchers see it together.

use etcd_client::{
    Compare, CompareOp, DeleteOptions, PutOptions, Txn, TxnOp, TxnOpResponse, TxnResponse,
};

use crate::key::{GLOBALS, Key, Keyspace, Range, Selection};
use crate::metrics::METRICS;
use crate::read::revision;
use crate::{Error, Registry, SessionId};

pub(crate) const FAN_OUT: usize = 32;
/// Leaves room below etcd's 1.5 MiB.
const MAX_BYTES: usize = 1024 * 1024;
/// Generous for the framing of one operation or comparison.
const OVERHEAD_BYTES: usize = 32;

/// Operations that happen together, if all their conditions hold.
#[derive(Clone)]
pub(crate) struct Conditional<'a> {
    keys: &'a Keyspace,
    conditions: Vec<Compare>,
    operations: Vec<TxnOp>,
    bytes: usize,
}

impl Conditional<'_> {
    fn key(&mut self, key: &Key) -> Vec<u8> {
        let key = self.keys.of(key);
        self.bytes += key.len() + OVERHEAD_BYTES;
        key
    }

    fn when(&mut self, key: &Key, compare: impl FnOnce(Vec<u8>) -> Compare) -> &mut Self {
        let key = self.key(key);
        self.conditions.push(compare(key));
        self
    }

    /// A revision of 0 means that the key must not exist.
    pub fn if_written_at(&mut self, key: &Key, revision: i64) -> &mut Self {
        self.when(key, |key| Compare::mod_revision(key, CompareOp::Equal, revision))
    }

    /// Also holds if the key has been deleted since.
    pub fn if_not_written_after(&mut self, key: &Key, revision: i64) -> &mut Self {
        self.when(key, |key| Compare::mod_revision(key, CompareOp::Less, revision + 1))
    }

    /// No global has been activated or changed since.
    pub fn if_globals_not_written_after(&mut self, revision: i64) -> &mut Self {
        let Range { start, end } = self.keys.range(&Selection::Under(GLOBALS.into()));
        self.bytes += start.len() + end.len() + OVERHEAD_BYTES;
        self.conditions
            .push(Compare::mod_revision(start, CompareOp::Less, revision + 1).with_range(end));
        self
    }

    pub fn if_exists(&mut self, key: &Key) -> &mut Self {
        self.when(key, |key| Compare::version(key, CompareOp::Greater, 0))
    }

    pub fn if_leased_to(&mut self, key: &Key, lease: SessionId) -> &mut Self {
        self.when(key, |key| Compare::lease(key, CompareOp::Equal, lease.0))
    }

    pub fn put(&mut self, key: &Key, value: Vec<u8>) -> &mut Self {
        self.put_leased(key, value, SessionId(0))
    }

    pub fn put_leased(&mut self, key: &Key, value: Vec<u8>, lease: SessionId) -> &mut Self {
        self.bytes += value.len();
        let key = self.key(key);
        self.operations.push(TxnOp::put(key, value, Some(PutOptions::new().with_lease(lease.0))));
        self
    }

    pub fn delete(&mut self, key: &Key) -> &mut Self {
        let key = self.key(key);
        self.operations.push(TxnOp::delete(key, None));
        self
    }

    pub fn delete_all(&mut self, selection: &Selection) -> &mut Self {
        let Range { start, end } = self.keys.range(selection);
        self.bytes += start.len() + end.len() + OVERHEAD_BYTES;
        self.operations.push(TxnOp::delete(start, Some(DeleteOptions::new().with_range(end))));
        self
    }

    fn into_txn(self) -> Txn {
        let operations = match self.operations.len() {
            0..=FAN_OUT => self.operations,
            _ => bundled(self.operations),
        };
        Txn::new().when(self.conditions).and_then(operations)
    }
}

fn bundled(operations: Vec<TxnOp>) -> Vec<TxnOp> {
    let mut operations = operations.into_iter().peekable();
    let mut bundles = Vec::new();
    while operations.peek().is_some() {
        let bundle: Vec<_> = operations.by_ref().take(FAN_OUT).collect();
        bundles.push(TxnOp::txn(Txn::new().and_then(bundle)));
    }
    bundles
}

fn nested(response: &TxnResponse) -> impl Iterator<Item = TxnResponse> + use<> {
    response.op_responses().into_iter().filter_map(|response| match response {
        TxnOpResponse::Txn(inner) => Some(inner),
        _ => None,
    })
}

#[derive(Default)]
pub(crate) struct Committed {
    /// For each write, whether its conditions held.
    pub applied: Vec<bool>,
    /// Of the last transaction in which a write was applied.
    pub revision: Option<i64>,
}

impl Registry {
    pub(crate) fn conditional(&self) -> Conditional<'_> {
        Conditional { keys: &self.keys, conditions: Vec::new(), operations: Vec::new(), bytes: 0 }
    }

    /// The revision of the write, if its conditions held.
    pub(crate) async fn commit_one(&self, write: Conditional<'_>) -> Result<Option<i64>, Error> {
        let response = METRICS.time("set", self.etcd.txn(write.into_txn())).await?;
        Ok(response.succeeded().then(|| revision(response.header())))
    }

    /// Every transaction carries `each`, and fails as `Superseded` unless its conditions hold.
    /// A write takes kilobytes, so they are made only as they are sent.
    pub(crate) async fn commit<'a>(
        &self,
        each: &Conditional<'_>,
        writes: impl IntoIterator<Item = Conditional<'a>>,
    ) -> Result<Committed, Error> {
        let mut committed = Committed::default();
        let mut writes = writes.into_iter().peekable();
        while let Some(first) = writes.next() {
            let mut bytes = first.bytes;
            let mut batch = vec![TxnOp::txn(first.into_txn())];
            while batch.len() < FAN_OUT * (FAN_OUT - each.operations.len())
                && let Some(write) = writes.next_if(|write| bytes + write.bytes <= MAX_BYTES)
            {
                bytes += write.bytes;
                batch.push(TxnOp::txn(write.into_txn()));
            }
            let mut whole = each.clone();
            whole.operations.extend(bundled(batch));
            let response = METRICS.time("set", self.etcd.txn(whole.into_txn())).await?;
            if !response.succeeded() {
                return Err(Error::Superseded);
            }
            let leaves = nested(&response).flat_map(|bundle| nested(&bundle));
            let applied: Vec<_> = leaves.map(|leaf| leaf.succeeded()).collect();
            if applied.contains(&true) {
                committed.revision = Some(revision(response.header()));
            }
            committed.applied.extend(applied);
        }
        Ok(committed)
    }
}
