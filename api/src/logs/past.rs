//! Gathers the past entries of several machines, and keeps the latest.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{MachineId, UnitName};
use fleet_proto::v1::logs_response::Gap;
use fleet_proto::v1::{JournalBatch, JournalRequest, LogEntry};
use fleet_registry::Records;
use futures_util::{StreamExt, stream};

use super::selection::Evidence;
use crate::peer::{HostError, machine_label};
use crate::service::Service;

const MACHINES_AT_ONCE: usize = 32;
/// How much the merged entries may hold.
const MAX_BYTES: usize = 64 * 1024 * 1024;

#[derive(Default)]
pub(super) struct Past {
    /// They are sorted by time.
    pub entries: Vec<LogEntry>,
    pub gaps: Vec<Gap>,
    /// The time, by each machine's own clock, up to which its entries have been seen.
    pub read_at: BTreeMap<MachineId, u64>,
    /// The units that any machine has found.
    pub units: BTreeSet<UnitName>,
}

impl Service {
    /// Asks the machines, and keeps the latest `keep` of all their entries.
    pub(super) async fn read_past(
        &self,
        records: &Records,
        machines: BTreeMap<MachineId, Evidence>,
        request: &JournalRequest,
        keep: usize,
    ) -> Past {
        let ask = |(id, evidence)| async move {
            let batch =
                async { self.host(records, &id)?.read_journal(request.clone()).await }.await;
            (id, evidence, batch)
        };
        let mut answers = stream::iter(machines).map(ask).buffer_unordered(MACHINES_AT_ONCE);
        let mut past = Past::default();
        while let Some((id, evidence, batch)) = answers.next().await {
            past.add(records, id, evidence, batch);
            past.keep_latest(keep);
        }
        past.gaps.sort_by(|one, other| one.machine.cmp(&other.machine));
        past
    }
}

impl Past {
    fn add(
        &mut self,
        records: &Records,
        id: MachineId,
        evidence: Evidence,
        batch: Result<JournalBatch, HostError>,
    ) {
        let name = machine_label(records, &id);
        let gap = |detail, current| Gap { machine: id.to_string(), detail, current };
        match batch {
            Ok(batch) => {
                if !batch.cut_short.is_empty() {
                    self.gaps.push(gap(
                        format!("lines of {name} may be missing: {}", batch.cut_short),
                        false,
                    ));
                }
                self.units.extend(batch.units.iter().filter_map(|name| name.parse().ok()));
                self.entries.extend(from_machine(batch.entries, &id));
                self.read_at.insert(id, batch.read_at);
            }
            Err(_) if evidence == Evidence::None => {}
            Err(error) => {
                let detail = format!("the lines of {name} are missing: {error}");
                self.gaps.push(gap(detail, evidence == Evidence::HasUnit));
            }
        }
    }

    fn keep_latest(&mut self, count: usize) {
        self.entries.sort_by_key(|entry| entry.time);
        let mut bytes = 0;
        let fitting = self.entries.iter().rev().take(count).take_while(|entry| {
            bytes += entry.message.len() + entry.json.len();
            bytes <= MAX_BYTES
        });
        let kept = fitting.count();
        if kept < count.min(self.entries.len())
            && self.gaps.iter().all(|gap| !gap.machine.is_empty())
        {
            let detail = format!("earlier lines are left out, as these are {MAX_BYTES} bytes");
            self.gaps.push(Gap { detail, ..Gap::default() });
        }
        self.entries.drain(..self.entries.len() - kept);
    }
}

/// A worker may claim anything, so its entries are marked as its own.
pub(super) fn from_machine(
    entries: Vec<LogEntry>,
    id: &MachineId,
) -> impl Iterator<Item = LogEntry> {
    entries.into_iter().map(|entry| LogEntry { machine: id.to_string(), ..entry })
}
