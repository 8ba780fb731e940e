//! Storing a plan's placements and assignments.

use std::collections::BTreeSet;

use fleet_model::{Event, MachineId, OperationId, OperationProgress, OperationUpdate, UnitUpdate};

use super::describe;
use crate::error::Error;
use crate::etcd::transaction::{FAN_OUT, Transaction};
use crate::events::ENGINE;
use crate::kinds::assignment::{AssignmentRecord, StoredAssignment};
use crate::kinds::global::GlobalRecord;
use crate::kinds::machine_settings::SettingsRecord;
use crate::kinds::placement::PlacementRecord;
use crate::kinds::presence::PresenceRecord;
use crate::kinds::unit_writes::UnitWritesRecord;
use crate::leader::election::{Leadership, Stored};
use crate::metrics::METRICS;
use crate::records::Records;
use crate::schema::ids::{Singleton, UnitOnMachine};
use crate::schema::kind::Kind;
use crate::writes::operations::add_operation_update;
use crate::writes::units::if_unit_unchanged;

/// The most updates that one transaction can carry. A larger group is stored in parts.
const MAX_UPDATES: usize = 256;
/// In a plan of more parts than this, those for one machine share a transaction, and so the
/// comparisons of that machine and of the globals. Those are most of what a part costs etcd.
const LARGE_PLAN: usize = 100;
/// This is about 300 placements. Heartbeats wait while etcd applies a request, and if that takes over
/// 100 ms, etcd spends as long again on printing it to its log.
const REQUEST_BYTES: usize = 200 * 1024;

/// What one transaction stores.
struct Part<'a> {
    units: Vec<&'a UnitUpdate>,
    operation: Option<(OperationId, &'a OperationUpdate)>,
}

impl<'a> Part<'a> {
    fn split(units: &'a [UnitUpdate]) -> impl Iterator<Item = Self> {
        units
            .chunks(MAX_UPDATES)
            .map(|units| Self { units: Vec::from_iter(units), operation: None })
    }

    /// Takes over the next part's units, if both are for one machine and etcd can compare them all.
    fn absorb(&mut self, next: &mut Self) -> bool {
        let both = || self.units.iter().chain(&next.units).copied();
        let can_merge = self.destination().is_some()
            && self.destination() == next.destination()
            && can_compare_each(both().count(), destinations(both()).len());
        if can_merge {
            self.units.append(&mut next.units);
        }
        can_merge
    }

    /// The first machine that is given a unit. A part that only withdraws has none.
    fn destination(&self) -> Option<&'a MachineId> {
        self.units.iter().find_map(|update| Some(&update.assign.first()?.0))
    }

    fn events(&self, seen: &Records) -> Vec<Event> {
        let of_operation =
            self.operation.map(|(id, update)| describe::operation_update(id, update));
        let of_units = self.units.iter().filter_map(|update| describe::unit_update(seen, update));
        of_operation.into_iter().chain(of_units).collect()
    }
}

impl Leadership {
    /// Stores each group of updates whole, unless what it was planned from has changed since `seen`.
    /// Such a change reaches the leader's cache, and brings another plan.
    pub async fn store_plan(
        &self,
        seen: &Records,
        groups: &[Vec<UnitUpdate>],
        operations: &[OperationProgress],
    ) -> Result<Stored, Error> {
        let mut parts: Vec<_> = groups.iter().flat_map(|group| Part::split(group)).collect();
        // Withdrawals go first, to make room. After them, a machine's units are together, so that
        // they share a revision and wake its agent once.
        parts.sort_by_key(Part::destination);
        if parts.len() > LARGE_PLAN {
            parts.dedup_by(|next, part| part.absorb(next));
        }
        for OperationProgress { id, update, units } in operations {
            let (first, rest) = units.split_at(units.len().min(MAX_UPDATES));
            parts.push(Part { units: Vec::from_iter(first), operation: Some((*id, update)) });
            parts.extend(Part::split(rest));
        }

        // A closure that took a reference would keep this future from being `Send`.
        let writes = (0..parts.len()).map(|index| self.transaction_for(seen, &parts[index]));
        let guard = self.while_leading();
        let committed =
            match self.registry.commit_in_requests_of(REQUEST_BYTES, &guard, writes).await {
                // etcd may have filled up just after it took a `destroy`. That unit must still stop.
                Err(error)
                    if error.is_out_of_space() && !seen.orphaned_assignments().is_empty() =>
                {
                    self.registry.delete_leftovers().await?;
                    return Err(error);
                }
                outcome => outcome?,
            };

        let mut events = Vec::new();
        for (part, outcome) in parts.iter().zip(committed.outcomes) {
            for update in &part.units {
                METRICS.count_tasks(
                    update.assign.len(),
                    update.withdraw.len(),
                    outcome.is_stored(),
                );
            }
            if outcome.is_stored() {
                events.extend(part.events(seen));
            }
        }
        self.registry.record(ENGINE, events).await;
        Ok(Stored(committed.revision))
    }

    fn transaction_for(&self, seen: &Records, part: &Part) -> Transaction<'_> {
        let mut txn = self.registry.transaction();
        add_conditions(&mut txn, seen, &part.units);
        for update in &part.units {
            add_unit_update(&mut txn, update);
        }
        if let Some((id, update)) = part.operation {
            add_operation_update(&mut txn, seen, id, update);
        }
        txn
    }
}

fn destinations<'a>(updates: impl Iterator<Item = &'a UnitUpdate>) -> BTreeSet<&'a MachineId> {
    updates.flat_map(|update| &update.assign).map(|(machine, _)| machine).collect()
}

/// Each unit and machine takes two comparisons, and the globals and an operation take three.
fn can_compare_each(units: usize, machines: usize) -> bool {
    2 * (units + machines) + 3 <= FAN_OUT
}

/// Adds the conditions that the units, their new machines and the globals are as `seen`.
fn add_conditions(txn: &mut Transaction, seen: &Records, updates: &[&UnitUpdate]) {
    let machines = destinations(updates.iter().copied());
    for &machine in &machines {
        // This also covers a lost machine whose old copy is being superseded. If it has just
        // returned, it may be starting that copy, and so the move must not be stored.
        let registered = seen.table::<PresenceRecord>().entries.get(machine);
        txn.if_written_at(
            &PresenceRecord::key(machine),
            registered.map_or(0, |entry| entry.modified),
        );
        txn.if_not_written_after(&SettingsRecord::key(machine), seen.revision);
    }
    if !machines.is_empty() {
        txn.if_none_written_after(&GlobalRecord::all(), seen.revision);
    }

    // With too many, one comparison stands for all units, and the first unit for its group.
    let compared = if can_compare_each(updates.len(), machines.len()) {
        updates.len()
    } else {
        txn.if_not_written_after(&UnitWritesRecord::key(&Singleton), seen.revision);
        1
    };
    for UnitUpdate { name, .. } in updates.iter().take(compared) {
        if_unit_unchanged(txn, seen, name);
        txn.if_not_written_after(&PlacementRecord::key(name), seen.revision);
    }
}

fn add_unit_update(txn: &mut Transaction, update: &UnitUpdate) {
    let name = &update.name;
    txn.put_or_delete::<PlacementRecord>(name, update.placement.as_ref());
    for (machine, unit) in &update.assign {
        let assignment = StoredAssignment { intent: unit.intent, history: update.history() };
        txn.put::<AssignmentRecord>(&UnitOnMachine::new(name, machine), &assignment);
    }
    for machine in &update.withdraw {
        txn.delete(&AssignmentRecord::key(&UnitOnMachine::new(name, machine)));
    }
}
