//! The end of a drain, once its steps are over.
//!
//! For each machine, units that arrived late are moved first. Then the globals are stopped, which
//! come last because regular units may depend on them. The drain is only done when the machine itself
//! says that it is empty.

use std::collections::BTreeSet;

use fleet_model::{Availability, MachineId, OperationUpdate, Stage, Step, Steps};

use super::pass::OperationPass;
use crate::placement::group::{names, split_into_groups};

/// How far a drain is with all of its machines.
pub(super) enum DrainProgress {
    UnderWay,
    /// `problems` says what kept machines from being emptied.
    Over {
        problems: Vec<String>,
    },
}

/// How far a drain is with one machine.
enum MachineProgress {
    UnderWay,
    Empty,
    /// The machine will not become empty. The text completes "machine X ...".
    Problem(String),
}

impl<'a> OperationPass<'a, '_> {
    /// Takes each machine one stage closer to being empty.
    pub(super) fn finish_drain(
        &mut self,
        machines: &'a BTreeSet<MachineId>,
        steps: &Steps,
    ) -> DrainProgress {
        let mut is_under_way = false;
        let mut problems = Vec::new();
        for machine in machines {
            match self.empty_machine(machine, steps) {
                MachineProgress::UnderWay => is_under_way = true,
                MachineProgress::Empty => {}
                MachineProgress::Problem(what) => {
                    problems.push(format!("machine {} {what}", machine.short()));
                }
            }
        }
        if is_under_way { DrainProgress::UnderWay } else { DrainProgress::Over { problems } }
    }

    fn empty_machine(&mut self, id: &'a MachineId, steps: &Steps) -> MachineProgress {
        let cluster = self.state.cluster;
        let problem = |what: &str| MachineProgress::Problem(what.into());
        let Some(machine) = cluster.machines.get(id) else {
            return problem("was lost before it had confirmed that it is empty");
        };
        if machine.availability == Availability::Open {
            return problem("was uncordoned");
        }
        // Another operation may be moving a group off the machine, or back to it.
        if self.in_flight.values().any(|step| step.touches(id)) {
            return MachineProgress::UnderWay;
        }

        let late_steps = self.steps_for_late_arrivals(id, steps);
        if !late_steps.is_empty() {
            for step in late_steps {
                self.add_step(steps, step);
            }
            return MachineProgress::UnderWay;
        }
        if !self.state.units_on(id).is_empty() {
            return problem("still has units, so its globals keep running too");
        }
        if let Err(what) = self.drop_old_copies(id) {
            return MachineProgress::Problem(what);
        }

        let reports = cluster.reports.get(id).into_iter().flatten();
        let mut installed = reports.filter(|(_, status)| status.installed.is_some());
        for (name, status) in installed.clone() {
            if status.is_stuck() || cluster.unreadable.contains(name) {
                return MachineProgress::Problem(format!("still has {name}: {}", status.detail));
            }
        }
        let has_only_globals = installed.all(|(name, _)| self.state.is_global(name));
        if machine.availability == Availability::Cordoned && has_only_globals {
            self.stop_globals(id, steps);
        }
        if cluster.vacant.contains(id) { MachineProgress::Empty } else { MachineProgress::UnderWay }
    }

    /// Steps for the groups that came to the machine between the proposal and the cordon. Those are
    /// all that are still there, apart from the ones that have failed to move.
    fn steps_for_late_arrivals(&self, machine: &MachineId, steps: &Steps) -> Vec<Step> {
        let failed_steps = steps.values().filter(|step| step.stage == Stage::Failed);
        let failed: BTreeSet<_> = failed_steps.flat_map(|step| &step.units).collect();
        let mut groups = split_into_groups(&self.state.units_on(machine));
        groups.retain(|group| !group.iter().any(|unit| failed.contains(&unit.name)));
        groups.iter().map(|group| Step::queued(names(group), machine.clone(), None)).collect()
    }

    /// Withdraws the machine's old copies. One may be all that is serving, so this needs `--force`.
    /// Without that, it returns the problem.
    fn drop_old_copies(&mut self, machine: &'a MachineId) -> Result<(), String> {
        let copies = self.state.surge_copies().iter().filter(|copy| copy.machine == machine);
        let names: Vec<_> = copies.map(|copy| copy.name).collect();
        for name in names {
            if !self.is_forced_drain() {
                return Err(format!("keeps an old copy of {name} until the new one is ready"));
            }
            self.state.remove_surge_copy(name, machine);
        }
        Ok(())
    }

    /// Marks the machine as drained, which stops its globals, once their jobs have had their time.
    fn stop_globals(&mut self, machine: &MachineId, steps: &Steps) {
        match self.step_for_global_jobs(machine, steps) {
            Some(step) => self.add_step(steps, step),
            None => self.updates.push(OperationUpdate::Drained(machine.clone())),
        }
    }

    /// Adds a step after the stored ones, and after those that this plan has added. The stored ones
    /// are all over, so every step that this plan has set is a new one.
    fn add_step(&mut self, stored: &Steps, step: Step) {
        let index = stored.len() + self.updated_steps().count();
        self.set_step(index as u32, step);
    }
}
