//! Reading a scope at one revision, in pages.

use std::collections::VecDeque;

use etcd_client::{GetOptions, GetResponse, KeyValue, ResponseHeader, Txn, TxnOp, TxnOpResponse};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::key::{Key, Range, Selection};
use crate::metrics::METRICS;
use crate::{Error, Records, Registry, Scope};

/// Below etcd's 128 operations.
const RANGES_PER_REQUEST: usize = 100;
/// A page of the largest texts still fits a response.
const KEYS_PER_PAGE: i64 = 1_000;
/// For each page, etcd counts all that is left of the range. So many short pages cost it dearly.
const SMALL_KEYS_PER_PAGE: i64 = 10_000;
const REQUESTS_AT_ONCE: usize = 8;

#[derive(Clone, Copy, Default)]
pub(crate) struct Reading {
    /// To etcd, 0 means the latest. The first answer then fixes it for the others.
    revision: i64,
    /// Only keys are read, a page at a time, so that other requests get their turn.
    is_audit: bool,
}

impl Reading {
    pub fn keys_at(revision: i64) -> Self {
        Self { revision, is_audit: true }
    }

    fn requests_at_once(self) -> usize {
        if self.revision == 0 || self.is_audit { 1 } else { REQUESTS_AT_ONCE }
    }

    fn options(self, range: &Range, limit: i64) -> Option<GetOptions> {
        let options = GetOptions::new()
            .with_range(range.end.clone())
            .with_limit(limit)
            .with_revision(self.revision);
        Some(if self.is_audit { options.with_keys_only() } else { options })
    }

    fn pin(&mut self, header: Option<&ResponseHeader>) {
        if self.revision == 0 {
            self.revision = revision(header);
        }
    }
}

pub(crate) fn revision(header: Option<&ResponseHeader>) -> i64 {
    header.map_or(0, ResponseHeader::revision)
}

impl Registry {
    pub async fn read(&self, scope: &Scope) -> Result<Records, Error> {
        self.read_again(scope, &Records::default()).await
    }

    /// A text never changes, so those that `earlier` has are neither fetched nor parsed again.
    pub(crate) async fn read_again(
        &self,
        scope: &Scope,
        earlier: &Records,
    ) -> Result<Records, Error> {
        let mut records = self.read_unchecked(scope).await?;
        records.check_usable()?;
        records.inherit(earlier, scope.lists_texts());
        self.fetch_references(scope, &mut records, true).await?;
        Ok(records)
    }

    pub(crate) async fn read_unchecked(&self, scope: &Scope) -> Result<Records, Error> {
        let mut records = Records::default();
        records.revision = self
            .list(scope.selections(), |key, kv| {
                if scope.keeps(&key) {
                    records.absorb(key, Some(kv));
                }
            })
            .await?;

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
        visit: impl FnMut(Key, &KeyValue),
    ) -> Result<i64, Error> {
        self.list_as(Reading::default(), selections, visit).await
    }

    pub(crate) async fn list_as(
        &self,
        mut reading: Reading,
        selections: Vec<Selection>,
        mut visit: impl FnMut(Key, &KeyValue),
    ) -> Result<i64, Error> {
        let ranges: Vec<_> =
            selections.iter().map(|selection| self.keys.range(selection)).collect();

        let mut take = |range: Range, page: GetResponse| {
            for kv in page.kvs() {
                self.keys.parse(kv.key()).into_iter().for_each(|key| visit(key, kv));
            }
            let last = page.kvs().last().filter(|_| page.more());
            last.map(|last| self.keys.pieces(Range { start: [last.key(), &[0]].concat(), ..range }))
                .unwrap_or_default()
        };
        let mut requests: VecDeque<_> = ranges
            .chunks(RANGES_PER_REQUEST)
            .map(|ranges| (ranges.to_vec(), KEYS_PER_PAGE))
            .collect();
        let mut asked = FuturesUnordered::new();
        loop {
            while asked.len() < reading.requests_at_once()
                && let Some((ranges, limit)) = requests.pop_front()
            {
                asked.push(async move {
                    let mut pinned = reading;
                    let pages = self.pages(&ranges, limit, &mut pinned).await;
                    (ranges, pages, pinned)
                });
            }
            let Some((ranges, pages, pinned)) = asked.next().await else {
                return Ok(reading.revision);
            };
            reading = pinned;
            for (range, page) in ranges.into_iter().zip(pages?) {
                let limit = |is_small| if is_small { SMALL_KEYS_PER_PAGE } else { KEYS_PER_PAGE };
                requests.extend(
                    take(range, page)
                        .into_iter()
                        .map(|(range, is_small)| (vec![range], limit(is_small))),
                );
            }
        }
    }

    /// A page of each range.
    async fn pages(
        &self,
        ranges: &[Range],
        limit: i64,
        reading: &mut Reading,
    ) -> Result<Vec<GetResponse>, Error> {
        let mut pages = Vec::new();
        if ranges.len() > 1 {
            let gets: Vec<_> = ranges
                .iter()
                .map(|r| TxnOp::get(r.start.clone(), reading.options(r, limit)))
                .collect();
            match METRICS.time("get_all", self.etcd.txn(Txn::new().and_then(gets))).await {
                // Out of quota, some releases of etcd refuse even a transaction that only reads.
                Err(Error::Refused(_)) => {}
                response => {
                    let response = response?;
                    reading.pin(response.header());
                    for answer in response.op_responses() {
                        if let TxnOpResponse::Get(page) = answer {
                            pages.push(page);
                        }
                    }
                }
            }
        }
        for range in ranges.iter().skip(pages.len()) {
            let page = self.etcd.get(&range.start, reading.options(range, limit)).await?;
            reading.pin(page.header());
            pages.push(page);
        }
        Ok(pages)
    }
}
