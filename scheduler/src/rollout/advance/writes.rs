//! The changes to units' records that take an instance to its target.

use std::fmt::Display;
use std::sync::Arc;

use fleet_model::stack::{Change, Edit, Instance, Ownership, StackWrite, UnitTarget};
use fleet_model::{
    Cluster, Command, DesiredState, Nonce, Rank, Replace, Unit, UnitName, UnitSpec, Verb, Write,
    decide,
};

use super::pass::{Halt, RolloutPass};
use crate::settle;

/// What is stored of one unit.
pub(super) struct UnitRecord {
    pub unit: Unit,
    /// An active global has a rank, and no other unit has.
    pub rank: Option<Rank>,
}

impl RolloutPass<'_> {
    /// Whether this pass's write can carry the instance too. If not, the next one will.
    pub fn has_room_for(&self, instance: &Instance) -> bool {
        self.edits.len() + self.staged.len() + instance.changes().count() <= StackWrite::MAX_UNITS
    }

    /// Writes every unit of the instance under a new request, so that each must answer anew.
    pub fn write_instance(&mut self, instance: &Instance) -> Result<(), Halt> {
        for change in instance.changes() {
            let Some(target) = self.target(change) else {
                self.delete_unit(&change.name);
                continue;
            };
            let record = self.updated_record(change, target)?;
            self.warn_if_not_run(&record.unit);
            self.stack.removed.remove(&change.name);
            self.edits.push(self.edit(change, record));
        }
        Ok(())
    }

    /// Stores new comments, a new owner or an inactive unit. Each unit keeps its request, so nothing
    /// is asked of any machine.
    pub fn refresh_records(&mut self, instance: &Instance) -> Result<(), Halt> {
        for change in instance.changes() {
            let Some(target) = self.target(change) else { continue };
            let stored = self.input.unit(&change.name);
            let request = stored.map_or(self.rollout().nonce, |unit| unit.intent.request);
            let record = self.record_after_command(change, target, request)?;
            self.edits.push(self.edit(change, record));
        }
        Ok(())
    }

    /// The edit that stores the record, with the owner that it is to have.
    pub fn edit(&self, change: &Change, UnitRecord { unit, rank }: UnitRecord) -> Edit {
        let owner = self.target_owner(change).cloned();
        Edit {
            name: unit.spec.name.clone(),
            write: Write::Put(unit, rank),
            ownership: Ownership { owner, ignored: false, rolling: None },
        }
    }

    /// The record that an operator's plain command would leave, if it asked for `target`.
    pub fn record_after_command(
        &self,
        change: &Change,
        target: &UnitTarget,
        request: Nonce,
    ) -> Result<UnitRecord, Halt> {
        let name = &change.name;
        let spec = UnitSpec::new(name.clone(), target.file.clone())
            .map_err(|problem| cannot_write(name, problem))?;
        let command = Command {
            name: name.clone(),
            verb: Verb::towards(target.state),
            spec: Some(Arc::new(spec)),
            replace: Replace::Always,
        };
        let stored = self.input.unit(name);
        let globals = &self.input.cluster.globals;
        let rank = globals.get(name).map(|global| global.rank);
        let next_turn = globals.values().map(|global| global.rank.turn + 1).max().unwrap_or(0);
        let decision = decide(&command, stored, rank, request, next_turn)
            .map_err(|rejection| cannot_write(name, rejection))?;
        if let Write::Put(unit, rank) = decision.write {
            return Ok(UnitRecord { unit, rank });
        }
        let unchanged = stored.ok_or_else(|| cannot_write(name, "it does not exist"))?;
        Ok(UnitRecord { unit: unchanged.clone(), rank })
    }

    /// The record that this rollout gives the unit. It differs from a plain command's in whether
    /// the unit is run again.
    pub fn updated_record(&self, change: &Change, target: &UnitTarget) -> Result<UnitRecord, Halt> {
        let mut record = self.record_after_command(change, target, self.rollout().request())?;
        let Unit { spec, intent } = &mut record.unit;

        // Unlike a command's, the run is the same in every attempt, so nothing is restarted twice.
        let lowers_state = self.origin(change).is_some_and(|origin| origin.state > target.state);
        if self.rollout().restarts() || lowers_state {
            intent.run = self.rollout().nonce;
        }
        if let Some(run) = self.finished_run(spec) {
            intent.run = run;
            return Ok(record);
        }

        // An earlier migration must not run against the data that a later one has left.
        let would_run_once = spec.runs_once() && target.state == DesiredState::Launched;
        if would_run_once && self.restores_earlier_versions() {
            let stored = self.input.unit(&change.name);
            match stored.map(|stored| (UnitTarget::of(stored), stored.intent.request)) {
                Some((same, request)) if same.effect() == target.effect() => {
                    intent.request = request
                }
                // Only a secret differs, so the unit has run or not as it had before.
                Some((same, _)) if same.released_effect() == target.released_effect() => {}
                _ => intent.is_put_back = true,
            }
        }
        Ok(record)
    }

    /// The run that a removed oneshot had finished, if it now comes back with the same text.
    fn finished_run(&self, spec: &UnitSpec) -> Option<Nonce> {
        let finished = self.input.cluster.history(spec).finished?;
        let is_removed =
            self.input.unit(&spec.name).is_none() && self.stack.removed.contains(&spec.name);
        (is_removed && finished.hash == spec.file.version_without_secrets()).then_some(finished.run)
    }

    /// Whoever rolls a migration back should learn that its effects stay.
    fn warn_if_not_run(&mut self, unit: &Unit) {
        if !unit.intent.is_put_back {
            return;
        }
        let name = &unit.spec.name;
        // systemd runs the oneshot after all if another unit requires it.
        let mut others = self.input.cluster.units.values();
        if !others.any(|other| other.spec.requires().iter().any(|it| it.is_same_in_systemd(name))) {
            let command = if unit.spec.is_job() { "run" } else { "restart" };
            self.stack.rollout.warn(format!(
                "{name} is put back but not run, and what its newer version did is not undone; `fleetctl {command} {name}` runs the old version"
            ));
        }
    }

    /// The stack remembers where a unit's data is and what it has finished, in case it comes back.
    pub fn delete_unit(&mut self, name: &UnitName) {
        let ownership = Ownership::default();
        self.edits.push(Edit { name: name.clone(), write: Write::Delete, ownership });
        let Some(Unit { spec, .. }) = self.input.unit(name) else { return };
        // To scale a job's template down and up again is a way to run it again.
        let stays_finished = spec.runs_once() && self.name.is_declared();
        if spec.is_stateful() || stays_finished {
            self.stack.removed.insert(name.clone());
        }
        if spec.is_stateful()
            && let Some(placement) = self.input.cluster.placements.get(name)
            && let Some(machine) = &placement.tied_to
        {
            let warning = format!("the data of {name} is left on machine {}", machine.short());
            self.stack.rollout.warn(warning);
        }
    }

    /// Fails if the instance, as this pass's edits leave it, would lose its machine and find no other.
    pub fn check_finds_machine(&self, instance: &Instance) -> Result<(), Halt> {
        // The simulation copies the cluster, so it is kept for the updates that could need it.
        if !self.changes_placement_options(instance) {
            return Ok(());
        }
        let placements = settle(self.cluster_after_edits()).placements;
        for Change { name, .. } in instance.changes() {
            if let Some(placement) = placements.get(name)
                && placement.machine().is_none()
            {
                let reason = format!(
                    "{name} is left as it is, because it would find no machine: {}",
                    placement.reason
                );
                return Err(Halt::Failed { instance: None, reason });
            }
        }
        Ok(())
    }

    /// Whether this pass's edits give the instance a new unit, or new placement options.
    fn changes_placement_options(&self, instance: &Instance) -> bool {
        let is_of_instance = |edit: &&Edit| instance.changes().any(|it| it.name == edit.name);
        self.edits.iter().filter(is_of_instance).any(|edit| {
            let Write::Put(new, _) = &edit.write else { return false };
            let old = self.input.cluster.units.get(&edit.name);
            old.is_none_or(|old| old.spec.placement != new.spec.placement)
        })
    }

    fn cluster_after_edits(&self) -> Cluster {
        let mut cluster = self.input.cluster.clone();
        for Edit { name, write, .. } in &self.edits {
            if let Write::Put(unit, None) = write
                && unit.intent.state != DesiredState::Inactive
            {
                cluster.units.insert(name.clone(), unit.clone());
            } else {
                cluster.units.remove(name);
            }
        }
        cluster
    }
}

fn cannot_write(name: &UnitName, why: impl Display) -> Halt {
    Halt::Blocked(format!("{name} cannot be written: {why}"))
}
