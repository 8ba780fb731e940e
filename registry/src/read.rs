//! Reading a scope at one revision, in pages.

use etcd_client::{GetOptions, GetResponse, KeyValue, ResponseHeader, Txn, TxnOp, TxnOpResponse};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::key::{Key, Range, Selection};
use crate::{Error, Records, Registry, Scope};

/// Below etcd's 128 operations.
const RANGES_PER_REQUEST: usize = 100;
/// A page of the largest texts still fits a response.
const KEYS_PER_PAGE: i64 = 1_000;
/// For each page, etcd counts all that is left of the range. So many short pages cost it dearly.
const SMALL_KEYS_PER_PAGE: i64 = 10_000;
/// Enough that etcd prepares one page while another is decoded.
const PAGES_AT_ONCE: usize = 3;

fn options(range: &Range, limit: i64, revision: i64) -> Option<GetOptions> {
    Some(GetOptions::new().with_range(range.end.clone()).with_limit(limit).with_revision(revision))
}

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
        let ranges: Vec<_> =
            selections.iter().map(|selection| self.keys.range(selection)).collect();
        // To etcd, 0 means the latest.
        let mut pinned = 0;
        let mut take = |range: Range, page: GetResponse| {
            for kv in page.kvs() {
                self.keys.parse(kv.key()).into_iter().for_each(|key| visit(key, kv));
            }
            let last = page.kvs().last().filter(|_| page.more());
            last.map(|last| self.keys.pieces(Range { start: [last.key(), &[0]].concat(), ..range }))
                .unwrap_or_default()
        };
        let mut rest = Vec::new();
        for ranges in ranges.chunks(RANGES_PER_REQUEST) {
            let pages = self.first_pages(ranges, &mut pinned).await?;
            rest.extend(
                ranges.iter().zip(pages).flat_map(|(range, page)| take(range.clone(), page)),
            );
        }
        let mut asked = FuturesUnordered::new();
        loop {
            while asked.len() < PAGES_AT_ONCE
                && let Some((range, is_small)) = rest.pop()
            {
                let options = options(
                    &range,
                    if is_small { SMALL_KEYS_PER_PAGE } else { KEYS_PER_PAGE },
                    pinned,
                );
                asked.push(async move { (self.etcd.get(&range.start, options).await, range) });
            }
            let Some((page, range)) = asked.next().await else { return Ok(pinned) };
            rest.extend(take(range, page?));
        }
    }

    /// The first page of each range. The first read sets `pinned`.
    async fn first_pages(
        &self,
        ranges: &[Range],
        pinned: &mut i64,
    ) -> Result<Vec<GetResponse>, Error> {
        let mut pages = Vec::new();
        if ranges.len() > 1 {
            let gets: Vec<_> = ranges
                .iter()
                .map(|r| TxnOp::get(r.start.clone(), options(r, KEYS_PER_PAGE, *pinned)))
                .collect();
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
            let page = self.etcd.get(&range.start, options(range, KEYS_PER_PAGE, *pinned)).await?;
            *pinned = if *pinned == 0 { revision(page.header()) } else { *pinned };
            pages.push(page);
        }
        Ok(pages)
    }
}
