//! Rolls a global out one machine at a time.
//!
//! A global has one record, which all machines share. So the rollout marks that record as rolling,
//! and gives each machine a *staged* version in its turn. When all have it, the shared record takes
//! the same intent and the staged versions are deleted, which no agent need act on.

use fleet_model::stack::{Change, Instance, UnitTarget};
use fleet_model::{DesiredState, Global, MachineId};

use super::instances::runs_alike;
use super::pass::{Halt, RolloutPass};
use super::writes::UnitRecord;

impl RolloutPass<'_> {
    /// A global's units, as each machine is to be given them.
    pub fn versions_to_stage(&self, global: &Instance) -> Result<Vec<Global>, Halt> {
        let mut versions = Vec::new();
        for change in global.changes() {
            let Some(target) = self.target(change) else { continue };
            if let UnitRecord { unit, rank: Some(rank) } = self.updated_record(change, target)? {
                versions.push(Global { unit, rank });
            }
        }
        Ok(versions)
    }

    /// Fails if a global that runs would be left with no machine at all, as by a slip in its metadata.
    pub fn check_matches_a_machine(&self, versions: &[Global]) -> Result<(), Halt> {
        if self.is_rolling_back() {
            return Ok(());
        }
        let cluster = self.input.cluster;
        let matches_a_machine = |global: &Global| {
            cluster.machines.values().any(|machine| machine.suits(&global.unit.spec).is_ok())
        };
        for new in versions {
            let name = &new.unit.spec.name;
            if !matches_a_machine(new) && cluster.globals.get(name).is_some_and(matches_a_machine) {
                let reason = format!(
                    "{name} is left as it is, because no machine matches its new MachineMetadata"
                );
                return Err(Halt::Failed { instance: None, reason });
            }
        }
        Ok(())
    }

    /// Whether the shared records allow machines to be given their own versions.
    pub fn is_ready_to_stage(&self, global: &Instance) -> bool {
        global.changes().all(|change| self.unprepared_target(change).is_none())
    }

    /// Marks a global's shared records as rolling. A unit that is new is loaded everywhere, and so
    /// starts on each machine only in that machine's turn.
    pub fn prepare_to_stage(&mut self, global: &Instance) -> Result<(), Halt> {
        if !self.has_room_for(global) {
            return Ok(());
        }
        for change in global.changes() {
            let Some(target) = self.unprepared_target(change) else { continue };
            let record = match self.input.cluster.globals.get(&change.name) {
                Some(Global { unit, rank }) => UnitRecord { unit: unit.clone(), rank: Some(*rank) },
                None => {
                    let loaded =
                        UnitTarget { state: DesiredState::Loaded, file: target.file.clone() };
                    self.record_after_command(change, &loaded, self.rollout().nonce)?
                }
            };
            let mut edit = self.edit(change, record);
            edit.ownership.rolling = Some(self.name.clone());
            self.edits.push(edit);
        }
        Ok(())
    }

    /// The unit's target, if it is to be staged and its shared record is not yet marked as rolling.
    fn unprepared_target<'c>(&self, change: &'c Change) -> Option<&'c UnitTarget> {
        if self.input.catalog.ownership(&change.name).rolling.is_some() {
            return None;
        }
        self.active_target(change)
    }

    /// Gives one machine its own versions of a global's units.
    pub fn stage_on(&mut self, machine: &MachineId, versions: &[Global]) {
        self.staged.extend(versions.iter().map(|version| (machine.clone(), version.clone())));
    }

    /// Warns of each machine that has missed its turn at a global because it is away. `versions` is
    /// empty if the global is being removed.
    pub fn warn_of_absent_machines(&mut self, global: &Instance, versions: &[Global]) {
        let cluster = self.input.cluster;
        for machine in cluster.absent_machines() {
            let was_given = |version: &Global| {
                let given = cluster.global_on(&version.unit.spec.name, machine);
                given.is_some_and(|given| runs_alike(&given.unit, &version.unit))
            };
            let had_its_turn = !versions.is_empty() && versions.iter().all(was_given);
            if !had_its_turn {
                self.stack.rollout.warn(machine.missed_change_to(&global.main.name));
            }
        }
    }
}
