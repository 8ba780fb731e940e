//! Reading a scope at one revision, in pages.

use std::collections::VecDeque;

use etcd_client::{GetOptions, GetResponse, KeyValue, ResponseHeader, Txn, TxnOp, TxnOpResponse};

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
            let pages = self.pages(&ranges, &mut pinned).await?;
            for (range, page) in ranges.into_iter().zip(pages) {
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

    /// The first page of each range. The first read sets `pinned`.
    async fn pages(&self, ranges: &[Range], pinned: &mut i64) -> Result<Vec<GetResponse>, Error> {
        let options = |range: &Range, revision| {
            let options = GetOptions::new().with_range(range.end.clone());
            Some(options.with_limit(KEYS_PER_PAGE).with_revision(revision))
        };
        let mut pages = Vec::new();
        if ranges.len() > 1 {
            let gets: Vec<_> =
                ranges.iter().map(|r| TxnOp::get(r.start.clone(), options(r, *pinned))).collect();
            match self.etcd.txn(Txn::new().and_then(gets)).await {
                // Out of quota, some releases of etcd refuse even a transaction that only reads.
                Err(Error::Refused(_)) => {}
                response => {
                    let response = response?;
                    *pinned = if *pinned == 0 { revision(response.header()) } else { *pinned };
                    for answer in response.op_responses() {
                        if let TxnOpResponse::Get(page) = answer {
                            pages.push(page);
                        }
                    }
                }
            }
        }
        for range in ranges.iter().skip(pages.len()) {
            let page = self.etcd.get(&range.start, options(range, *pinned)).await?;
            *pinned = if *pinned == 0 { revision(page.header()) } else { *pinned };
            pages.push(page);
        }
        Ok(pages)
    }
}
