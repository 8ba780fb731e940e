//! The end of a drain: stragglers, then the globals, and then the machine's own word.

use std::collections::BTreeSet;

use fleet_model::{Availability, MachineId, OperationUpdate, Stage, Step, Steps};

use super::Run;
use super::route::names;
use crate::placement::group::joined;

enum Emptying {
    UnderWay,
    Confirmed,
    Problem(String),
}

impl<'a> Run<'a, '_> {
    /// What kept machines from being emptied, or `None` while any is on its way.
    pub(super) fn vacate(
        &mut self,
        machines: &'a BTreeSet<MachineId>,
        steps: &Steps,
    ) -> Option<Vec<String>> {
        let mut problems = Some(Vec::new());
        for machine in machines {
            match (self.empty(machine, steps), &mut problems) {
                (Emptying::UnderWay, _) => problems = None,
                (Emptying::Problem(what), Some(all)) => {
                    all.push(format!("machine {} {what}", machine.short()))
                }
                _ => {}
            }
        }
        problems
    }

    fn empty(&mut self, machine: &'a MachineId, steps: &Steps) -> Emptying {
        let cluster = self.board.cluster;
        let availability = match cluster.machines.get(machine).map(|m| m.availability) {
            None => {
                return Emptying::Problem(
                    "was lost before it had confirmed that it is empty".into(),
                );
            }
            Some(Availability::Open) => return Emptying::Problem("was uncordoned".into()),
            Some(availability) => availability,
        };
        if self.in_flight.values().any(|flight| flight.touches(machine))
            || self.queue_stragglers(machine, steps)
        {
            return Emptying::UnderWay;
        }
        if !self.board.residents(machine).is_empty() {
            return Emptying::Problem("still has units, so its globals keep running too".into());
        }
        let old_copies = self.board.visitors().iter().filter(|(_, at)| *at == machine);
        for name in old_copies.map(|(name, _)| *name).collect::<Vec<_>>() {
            if !self.is_forced() {
                return Emptying::Problem(format!(
                    "keeps an old copy of {name} until the new one is ready"
                ));
            }
            self.board.dismiss(name, machine);
        }
        let reports = cluster.reports.get(machine).into_iter().flatten();
        let mut held = reports.filter(|(_, status)| status.installed.is_some());
        if let Some((name, status)) = held
            .clone()
            .find(|(name, status)| status.is_stuck() || cluster.unreadable.contains(name))
        {
            return Emptying::Problem(format!("still has {name}: {}", status.detail));
        }
        if availability == Availability::Cordoned
            && held.all(|(name, _)| cluster.globals.contains_key(name))
        {
            match self.step_for_global_jobs(machine, steps) {
                Some(step) => self.add_step(steps, step),
                None => self.advances.push(OperationUpdate::Drained(machine.clone())),
            }
        }
        if cluster.vacant.contains(machine) { Emptying::Confirmed } else { Emptying::UnderWay }
    }

    /// Adds steps for units that came between the proposal and the cordon. Says whether it did.
    fn queue_stragglers(&mut self, machine: &MachineId, steps: &Steps) -> bool {
        let failed = steps.values().filter(|step| step.stage == Stage::Failed);
        let failed: BTreeSet<_> = failed.flat_map(|step| &step.units).collect();
        let mut groups = joined(&self.board.residents(machine));
        groups.retain(|group| !group.iter().any(|unit| failed.contains(&unit.name)));
        for group in &groups {
            self.add_step(steps, Step::queued(names(group), machine.clone(), None));
        }
        !groups.is_empty()
    }

    /// Adds a step after the stored ones, and after those that this pass has added.
    fn add_step(&mut self, stored: &Steps, step: Step) {
        let added = self
            .advances
            .iter()
            .filter(|advance| matches!(advance, OperationUpdate::Step(..)))
            .count();
        self.set((stored.len() + added) as u32, step);
    }
}
