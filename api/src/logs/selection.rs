//! Which units a request for logs is about, and which machines may have their lines. This is pure.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::stack::{Catalog, StackName};
use fleet_model::{Grant, MachineId, MachineSelector, UnitName, UnitPattern};
use fleet_proto::v1::Event;
use fleet_registry::Records;

use crate::access::Caller;
use crate::error::ApiError;
use crate::units::UnitFilter;

/// Up to this size every machine is asked. In a larger cluster, the events say where a unit has been.
const ASK_ALL_UP_TO: usize = 100;

/// What a caller has asked for, within what it may read.
#[derive(Clone)]
pub(super) struct Selection {
    pub filter: UnitFilter,
    pub caller: Caller,
}

/// Why a machine is asked.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Evidence {
    /// It may have had one of the units, so its silence is no news.
    None,
    HasHadUnit,
    HasUnit,
}

impl Selection {
    /// The patterns to send to machines. It fails if the caller may read nothing that they match.
    pub fn patterns(&self, records: &Records) -> Result<Vec<UnitPattern>, ApiError> {
        let UnitFilter { patterns, stack, .. } = &self.filter;
        let stacks: Vec<_> = match (stack, self.caller.team()) {
            (Some(stack), _) => {
                self.caller.require_read(Grant::Logs, stack, Some(stack))?;
                self.filter.check_stack_exists(records)?;
                vec![stack]
            }
            (None, Some(team)) => team.stacks.iter().collect(),
            (None, None) => {
                self.caller.require_read(Grant::Logs, self.subject(), None)?;
                return Ok(patterns.clone());
            }
        };
        let catalog = records.catalog();
        let units = stacks.into_iter().flat_map(|stack| units_of(records, &catalog, stack));
        let picked: Vec<_> =
            units.filter(|name| UnitPattern::any_matches(patterns, name)).collect();
        if picked.is_empty() {
            self.caller.require_read(Grant::Logs, self.subject(), stack.as_ref())?;
        }
        Ok(picked.into_iter().map(UnitPattern::from).collect())
    }

    /// What has been asked for, as messages name it.
    pub fn subject(&self) -> String {
        let patterns = self.filter.patterns.iter().map(ToString::to_string);
        let stack = self.filter.stack.iter().map(|stack| format!("the stack {stack}"));
        patterns.chain(stack).collect::<Vec<_>>().join(", ")
    }

    /// The machines that have one of the units now, each with those units.
    pub fn present(&self, records: &Records) -> BTreeMap<MachineId, BTreeSet<UnitName>> {
        let mut present = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, machine, status) in self.filter.statuses(records) {
            let may_read =
                self.caller.rights.may_read(Grant::Logs, records.ownership(name).owner.as_ref());
            if may_read && status.installed.is_some() {
                present.entry(machine.clone()).or_default().insert(name.clone());
            }
        }
        present
    }

    /// The machines to ask for past lines.
    pub fn machines(
        &self,
        records: &Records,
        patterns: &[UnitPattern],
        events: &[Event],
    ) -> BTreeMap<MachineId, Evidence> {
        let alive: Vec<_> = records.machines().collect();
        let mut machines = BTreeMap::new();
        if alive.len() <= ASK_ALL_UP_TO {
            machines.extend(alive.iter().map(|machine| (machine.id.clone(), Evidence::None)));
        }
        let is_picked =
            |unit: &str| unit.parse().is_ok_and(|it| UnitPattern::any_matches(patterns, &it));
        let visited =
            events.iter().filter(|event| !event.machine.is_empty() && is_picked(&event.unit));
        let visited = visited.filter_map(|event| event.machine.parse().ok());
        // Nothing is to be had from a machine that has been removed.
        let known: BTreeSet<_> = records.known_machines().map(|(id, _)| id).collect();
        let visited = visited.filter(|id| known.contains(id)).chain(self.filter.machine.clone());
        machines.extend(visited.map(|id| (id, Evidence::HasHadUnit)));

        // A name may have been another's before. On its own machines a deployer is root anyway.
        if let Some(team) = self.caller.team() {
            let own = own_machines(records, &team.machines);
            machines.retain(|id, _| own.contains(id));
        }
        machines.extend(self.present(records).into_keys().map(|id| (id, Evidence::HasUnit)));
        machines.retain(|id, _| self.filter.has_machine(id));
        machines
    }
}

fn own_machines(records: &Records, selector: &MachineSelector) -> BTreeSet<MachineId> {
    let own = records.machines().filter(|machine| selector.matches(&machine.granted_metadata));
    own.map(|machine| machine.id).collect()
}

/// The stack's units, with those that its kept revisions had and that nobody has taken since.
fn units_of(records: &Records, catalog: &Catalog, stack: &StackName) -> BTreeSet<UnitName> {
    let revisions = catalog.revisions.iter().filter(|((name, _), _)| name == stack);
    let declared = revisions.flat_map(|(_, revision)| revision.rolling_units());
    let mut units: BTreeSet<_> = declared.filter(|name| records.intent(name).is_none()).collect();
    let is_owned = |name: &&UnitName| records.ownership(name).stack_of(name) == *stack;
    units.extend(records.unit_names().filter(is_owned).cloned());
    // A template would stand for instances that are not the stack's.
    units.retain(|name| !name.is_template());
    units
}
