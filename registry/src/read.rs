//! Reading a scope at one revision, in pages.

use std::collections::VecDeque;

use etcd_client::{GetOptions, KeyValue, ResponseHeader, Txn, TxnOp, TxnOpResponse};

use crate::key::{Key, Range, Selection};
use crate::{Error, Records, Registry, Scope};

/// Below etcd's 128 operations.
const RANGES_PER_REQUEST: usize = 100;
/// A page of the largest texts still fits a response.
const KEYS_PER_PAGE: i64 = 1_000;

pub(crate) fn revision(header: Option<&ResponseHeader>) -> i64 {
    header.map_or(0, ResponseHeader::revision)
}

impl Registry {
    pub async fn read(&self, scope: &Scope) -> Result<Records, Error> {
        let mut records = Records::default();
        records.revision = self
            .list(scope.selections(), |key, kv| {
                if scope.keeps(&key) {
                    records.absorb(key, Some(kv));
                }
            })
            .await?;
        records.check_format()?;
        self.fetch_references(scope, &mut records, true).await?;
        Ok(records)
    }

    pub(crate) async fn fetch_references(
        &self,
        scope: &Scope,
        records: &mut Records,
        just_listed: bool,
    ) -> Result<(), Error> {
        let missing = scope.references(records, just_listed).into_iter();
        let missing = missing.filter(|key| !records.has(key)).map(Selection::One).collect();
        self.list(missing, |key, kv| records.absorb(key, Some(kv))).await.map(drop)
    }

    pub(crate) async fn get(&self, key: Key) -> Result<(i64, Option<KeyValue>), Error> {
        let mut found = None;
        let revision =
            self.list(vec![Selection::One(key)], |_, kv| found = Some(kv.clone())).await?;
        Ok((revision, found))
    }

    /// Visits every selected record as it was at one revision, and returns that revision.
    pub(crate) async fn list(
        &self,
        selections: Vec<Selection>,
        mut visit: impl FnMut(Key, &KeyValue),
    ) -> Result<i64, Error> {
        let mut pending: VecDeque<_> = selections.iter().map(|s| self.keys.range(s)).collect();
        // To etcd, 0 means the latest.
        let mut pinned = 0;
        while !pending.is_empty() {
            let ranges: Vec<_> = pending.drain(..pending.len().min(RANGES_PER_REQUEST)).collect();
            let gets = ranges.iter().cloned().map(|Range { start, end }| {
                let options = GetOptions::new().with_range(end).with_limit(KEYS_PER_PAGE);
                TxnOp::get(start, Some(options.with_revision(pinned)))
            });
            let response = self.etcd.txn(Txn::new().and_then(gets.collect::<Vec<_>>())).await?;
            if pinned == 0 {
                pinned = revision(response.header());
            }
            for (range, page) in ranges.into_iter().zip(response.op_responses()) {
                let TxnOpResponse::Get(page) = page else {
                    return Err(Error::Refused("a read was answered with something else".into()));
                };
                for kv in page.kvs() {
                    if let Some(key) = self.keys.parse(kv.key()) {
                        visit(key, kv);
                    }
                }
                if let Some(last) = page.kvs().last().filter(|_| page.more()) {
                    pending.push_back(Range { start: [last.key(), &[0]].concat(), ..range });
                }
            }
        }
        Ok(pinned)
    }
}
