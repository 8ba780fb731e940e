//! What a record's change means to a plan.

use etcd_client::KeyValue;

use super::{Records, entries_of};
use crate::key::Key;

/// What an advance of the mirror brought.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum News {
    /// Nothing that a plan depends on.
    Reports,
    Changes,
    /// A resync has found that nothing was lost.
    Audit,
    /// Everything was read again.
    Listing,
}

impl Records {
    /// Absorbs a watched change, and notes it for the next refresh.
    pub(crate) fn take_in(&mut self, key: Key, kv: Option<&KeyValue>) -> News {
        let concerned_placement = self.concerns_placement(&key);
        self.keeping_ledger(&key, |records| records.absorb(key.clone(), kv));
        let concerns_placement = concerned_placement || self.concerns_placement(&key);
        if let (Some(name), None) = (key.unit(), kv) {
            self.specs.remove(name);
        }
        let news = match &key {
            Key::Text(_)
            | Key::Fence(_)
            | Key::Credential(_)
            | Key::Enrolment(_)
            | Key::Revocation(_)
            | Key::Control(_) => News::Reports,
            Key::Status(_, name) => {
                let is_moving = entries_of(&self.assignments, name).nth(1).is_some();
                let is_awaited = is_moving
                    || self.running_operations().next().is_some()
                    || self.has_live_rollout();
                if concerns_placement || is_awaited { News::Changes } else { News::Reports }
            }
            _ => News::Changes,
        };
        self.commands += usize::from(matches!(key, Key::Unit(_)));
        self.note_change(key, concerns_placement);
        news
    }

    /// How many changes to units' own records the watch has brought since this was last asked.
    pub fn take_count_of_commands(&mut self) -> usize {
        std::mem::take(&mut self.commands)
    }

    /// Whether the record is a status that a plan acts on even with no move or rollout under way.
    fn concerns_placement(&self, key: &Key) -> bool {
        let Key::Status(machine, name) = key else { return false };
        self.status(name, machine).is_some_and(|status| {
            let home = self.placement(name).and_then(|placement| placement.machine());
            // A new copy may be waiting for this one to stop.
            let is_old_copy = home.is_some_and(|home| home != machine);
            status.refusal().is_some() || is_old_copy || self.newer_history(name).is_some()
        })
    }

    fn note_change(&mut self, key: Key, concerns_placement: bool) {
        let Some(changes) = &mut self.changes else { return };
        match key {
            Key::Global(_) => self.changes = None,
            Key::Status(machine, name) if self.globals.contains_key(&name) => {
                _ = changes.machines.insert(machine)
            }
            Key::Status(_, name) => changes.units.extend(concerns_placement.then_some(name)),
            Key::Unit(name) | Key::Placement(name) | Key::Assignment(_, name) => {
                _ = changes.units.insert(name)
            }
            Key::Presence(machine)
            | Key::Settings(machine)
            | Key::Trouble(machine)
            | Key::Staged(machine, _) => _ = changes.machines.insert(machine),
            // Every refresh reads these, or no plan does.
            Key::Cluster
            | Key::Leader
            | Key::UnitWrites
            | Key::Text(_)
            | Key::Roster(_)
            | Key::Imported(_)
            | Key::Fence(_)
            | Key::Policy
            | Key::Vacancy(_)
            | Key::Operation(_)
            | Key::Step(..)
            | Key::StackWrites
            | Key::Stack(_)
            | Key::Revision(..)
            | Key::Lost(_)
            | Key::Credential(_)
            | Key::Enrolment(_)
            | Key::Revocation(_)
            | Key::Control(_)
            | Key::Events(_) => {}
        }
    }
}
