//! Listing ranges of keys at one revision, in pages.

use std::collections::VecDeque;

use etcd_client::{GetOptions, GetResponse, KeyValue, ResponseHeader, Txn, TxnOp, TxnOpResponse};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::error::Error;
use crate::metrics::METRICS;
use crate::registry::Registry;
use crate::schema::catalog::kinds;
use crate::schema::key::{Keyspace, Range, Selection};

/// etcd allows 128 operations in a transaction.
const RANGES_PER_REQUEST: usize = 100;
/// A page of the largest texts still fits in a response.
const KEYS_PER_PAGE: i64 = 1_000;
/// For each page, etcd counts all that is left of the range, so many short pages cost it dearly.
const SMALL_KEYS_PER_PAGE: i64 = 10_000;
const REQUESTS_AT_ONCE: usize = 8;

/// How to list.
#[derive(Clone, Copy, Default)]
pub(crate) struct ListOptions {
    /// With `None`, the first answer fixes the revision for the other requests.
    pub revision: Option<i64>,
    /// Read no values, and only one page at a time, so that other requests get their turn.
    pub keys_only: bool,
}

impl ListOptions {
    fn requests_at_once(self) -> usize {
        if self.revision.is_none() || self.keys_only { 1 } else { REQUESTS_AT_ONCE }
    }

    fn for_page(self, range: &Range, limit: i64) -> GetOptions {
        // To etcd, revision 0 means the latest.
        let options = GetOptions::new().with_revision(self.revision.unwrap_or(0));
        let options = options.with_range(range.end.clone()).with_limit(limit);
        if self.keys_only { options.with_keys_only() } else { options }
    }
}

/// A request for the first page of each of some ranges.
struct PageRequest {
    ranges: Vec<Range>,
    limit: i64,
}

struct Pages {
    request: PageRequest,
    /// One for each range of the request.
    pages: Vec<GetResponse>,
    revision: Option<i64>,
}

pub(super) fn revision_in(header: Option<&ResponseHeader>) -> i64 {
    header.map_or(0, ResponseHeader::revision)
}

impl Registry {
    /// Visits every selected record as it is now, with its path. Returns the revision that was read.
    pub(crate) async fn list(
        &self,
        selections: &[Selection],
        visit: impl FnMut(&str, &KeyValue),
    ) -> Result<i64, Error> {
        self.list_with(ListOptions::default(), selections, visit).await
    }

    pub(crate) async fn list_with(
        &self,
        mut options: ListOptions,
        selections: &[Selection],
        mut visit: impl FnMut(&str, &KeyValue),
    ) -> Result<i64, Error> {
        let mut waiting = VecDeque::new();
        for selections in selections.chunks(RANGES_PER_REQUEST) {
            let ranges = selections.iter().map(|selection| self.keys.range(selection)).collect();
            waiting.push_back(PageRequest { ranges, limit: KEYS_PER_PAGE });
        }
        let mut sent = FuturesUnordered::new();
        loop {
            while sent.len() < options.requests_at_once()
                && let Some(request) = waiting.pop_front()
            {
                sent.push(self.read_pages(request, options));
            }
            let Some(answer) = sent.next().await else {
                return Ok(options.revision.unwrap_or(0));
            };
            let Pages { request, pages, revision } = answer?;
            options.revision = revision;
            for (range, page) in request.ranges.into_iter().zip(pages) {
                for kv in page.kvs() {
                    if let Some(path) = self.keys.path_in(kv.key()) {
                        visit(path, kv);
                    }
                }
                if let Some(last) = page.kvs().last().filter(|_| page.more()) {
                    // No key lies between a key and that key with a zero byte added.
                    let rest = Range { start: [last.key(), &[0]].concat(), end: range.end };
                    waiting.extend(split_by_record_size(&self.keys, rest));
                }
            }
        }
    }

    async fn read_pages(
        &self,
        request: PageRequest,
        mut options: ListOptions,
    ) -> Result<Pages, Error> {
        // Only a listing of more than one page asks for so many, and it keeps etcd busy for long.
        if request.limit == SMALL_KEYS_PER_PAGE {
            self.etcd.yield_to_heartbeats().await;
        }
        let mut pages = Vec::new();
        if request.ranges.len() > 1 {
            let get = |range: &Range| {
                TxnOp::get(range.start.clone(), Some(options.for_page(range, request.limit)))
            };
            let txn = Txn::new().and_then(request.ranges.iter().map(get).collect::<Vec<_>>());
            match METRICS.time("get_all", self.etcd.txn(txn)).await {
                // Out of quota, some releases of etcd refuse even a transaction that only reads.
                // The ranges are then read one by one, below.
                Err(Error::Refused(_)) => {}
                response => {
                    let response = response?;
                    options.revision.get_or_insert(revision_in(response.header()));
                    for answer in response.op_responses() {
                        if let TxnOpResponse::Get(page) = answer {
                            pages.push(page);
                        }
                    }
                }
            }
        }
        for range in request.ranges.iter().skip(pages.len()) {
            let page = self.etcd.get(&range.start, options.for_page(range, request.limit)).await?;
            options.revision.get_or_insert(revision_in(page.header()));
            pages.push(page);
        }
        Ok(Pages { request, pages, revision: options.revision })
    }
}

/// Cuts a range at the edges of the folders of small records, which can be read in larger pages.
/// The pieces are also read side by side.
fn split_by_record_size(keys: &Keyspace, range: Range) -> Vec<PageRequest> {
    let Range { mut start, end } = range;
    let mut pieces = Vec::new();
    let mut take_up_to = |cut: &Vec<u8>, limit| {
        let cut = cut.min(&end);
        if start < *cut {
            let piece = Range { start: start.clone(), end: cut.clone() };
            pieces.push(PageRequest { ranges: vec![piece], limit });
            start.clone_from(cut);
        }
    };
    for kind in kinds().iter().filter(|kind| kind.is_small) {
        let folder = keys.range(&Selection::folder(kind.folder));
        take_up_to(&folder.start, KEYS_PER_PAGE);
        take_up_to(&folder.end, SMALL_KEYS_PER_PAGE);
    }
    take_up_to(&end, KEYS_PER_PAGE);
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(start: &str, end: &str) -> Vec<String> {
        let range = Range { start: start.into(), end: end.into() };
        let show = |PageRequest { ranges, limit }| {
            let start = String::from_utf8_lossy(&ranges[0].start);
            let end = String::from_utf8_lossy(&ranges[0].end);
            format!("{start}..{end} by {limit}")
        };
        split_by_record_size(&Keyspace::new(""), range).into_iter().map(show).collect()
    }

    #[test]
    fn the_pieces_of_a_range_cover_it_and_only_small_records_come_in_large_pages() {
        assert_eq!(
            pieces("/status/m1/a", "0"),
            [
                "/status/m1/a../status0 by 10000",
                "/status0../unit/ by 1000",
                "/unit/../unit0 by 10000",
                "/unit0..0 by 1000"
            ]
        );
        assert_eq!(pieces("/status/m1/a", "/status/m10"), ["/status/m1/a../status/m10 by 10000"]);
        assert_eq!(
            pieces("/revision/a/1", "/revision/a0"),
            ["/revision/a/1../revision/a0 by 1000"]
        );
    }
}
