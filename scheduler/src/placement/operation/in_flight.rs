//! Taking a step in flight to its next stage.
//!
//! Each `await_` function returns the step at its next stage, or `None` while that is not due. A step
//! only advances on what the machines report, so "moved" always means that it was observed.

use fleet_model::{MachineId, Phase, Stage, Step, UnitSpec, UnitStatus};

use super::pass::{OperationPass, Readiness, StepInFlight};
use super::route::group_of;
use super::stop::{stops_first, try_evict};
use crate::placement::feasibility::check_fit;
use crate::placement::group::names;
use crate::placement::state::UnitCopy;

impl<'a> OperationPass<'a, '_> {
    /// The step at its next stage, if that is due.
    pub(super) fn next_stage(&mut self, index: u32, step: &'a Step) -> Option<Step> {
        if let Some(name) = step.units.iter().find(|name| self.state.frozen.contains(name)) {
            let why =
                format!("a record that {name} depends on cannot be read, so it is left as it is");
            return Some(step.clone().at(Stage::Failed, why));
        }
        let moving = StepInFlight {
            index,
            step,
            group: self.members(step),
            is_overdue: self.state.cluster.overdue.contains(&(self.id, index)),
        };
        match (step.stage, &step.to) {
            (Stage::Finishing, _) => self.await_jobs(&moving),
            (Stage::Preparing, Some(to)) => self.await_preparation(&moving, to),
            (Stage::Starting, Some(to)) => self.await_new_copy(&moving, to),
            (Stage::Undoing, Some(to)) => self.await_undo(&moving, to),
            _ => self.await_old_copy_stopping(&moving),
        }
    }

    pub(super) fn is_placed_on(&self, group: &[&UnitSpec], machine: &MachineId) -> bool {
        !group.is_empty() && group.iter().all(|unit| self.state.is_placed_on(&unit.name, machine))
    }

    /// `Stage::Finishing`: waits for the group's jobs to end, and then begins the move itself.
    fn await_jobs(&mut self, moving: &StepInFlight<'a>) -> Option<Step> {
        let step = moving.step;
        if let Some(why) = self.why_called_off(step) {
            return Some(moving.at(Stage::Skipped, why));
        }
        if self.has_jobs_to_finish(step) && (!moving.is_overdue || self.must_outwait_run(step)) {
            return None;
        }
        // A drain's step for global jobs has nothing to move.
        if step.units.iter().all(|name| self.state.is_global(name)) {
            return Some(self.with_jobs_cut_short(step.clone()).at(Stage::Stopped, ""));
        }
        // `begin` waits for steps in flight that have the same units, so it must not see this one.
        let key = (self.id, moving.index);
        self.in_flight.remove(&key);
        let next = self.begin(step);
        self.in_flight.insert(key, step.clone());
        next
    }

    /// `Stage::Starting`: waits for the new copy to get ready.
    ///
    /// The loss of the old machine can end a surge at any time, and an older leader drops the step's
    /// `order`. So this goes by where the group is placed.
    fn await_new_copy(&mut self, moving: &StepInFlight<'a>, to: &'a MachineId) -> Option<Step> {
        let group = &moving.group;
        if self.is_placed_on(group, to) {
            return self.await_only_copy(moving, to);
        }
        if stops_first(group) && !group.iter().any(|unit| self.state.is_placed(&unit.name)) {
            let why = format!("it has lost its place on {}", to.short());
            return Some(self.go_back(moving, group, why));
        }
        self.await_surge_copy(moving, to)
    }

    /// Waits for a second copy, while the old one goes on running.
    fn await_surge_copy(&mut self, moving: &StepInFlight<'a>, to: &'a MachineId) -> Option<Step> {
        let step = moving.step;
        let next = match self.abandon_surge(moving, to) {
            Some(next) => next,
            None => match self.readiness(moving, to) {
                Readiness::Pending => return None,
                Readiness::Failed(why) => moving.at(Stage::Undoing, why),
                Readiness::Ready => {
                    self.switch_over(step, &moving.group, to);
                    self.with_jobs_cut_short(step.clone()).at(Stage::Stopping, "")
                }
            },
        };
        self.remove_surge_copies(step, to);
        Some(next)
    }

    /// The step's next stage, if its second copy is no longer of use or no longer wanted.
    pub(super) fn abandon_surge(
        &self,
        moving: &StepInFlight<'a>,
        to: &'a MachineId,
    ) -> Option<Step> {
        if !self.is_surge_intact(moving, to) {
            // No harm has been done, so the step can simply begin again.
            return Some(moving.at(Stage::Queued, ""));
        }
        self.why_called_off(moving.step).map(|_| moving.at(Stage::Undoing, ""))
    }

    pub(super) fn remove_surge_copies(&mut self, step: &'a Step, to: &'a MachineId) {
        for name in &step.units {
            self.state.remove_surge_copy(name, to);
        }
    }

    /// Whether the group, its old machine and its new one are still as the step found them.
    fn is_surge_intact(&self, moving: &StepInFlight<'a>, to: &'a MachineId) -> bool {
        let StepInFlight { step, group, .. } = moving;
        let state = &*self.state;
        let has_usable_copy = |UnitSpec { name, .. }: &&'a UnitSpec| {
            state.surge_copies().contains(&UnitCopy { name, machine: to })
                && !state.is_name_taken_on(name, to)
        };
        // A follower that has joined the group since would be left behind.
        let has_same_members =
            || names(&group_of(state, Some(&step.from), &step.units)) == names(group);
        self.is_placed_on(group, &step.from)
            && group.iter().all(has_usable_copy)
            && has_same_members()
            && self.is_open(to)
    }

    /// Waits for a copy whose old one has been told to stop, or is lost.
    ///
    /// This takes no notice of a cancellation, because going back would only mean a second outage.
    fn await_only_copy(&mut self, moving: &StepInFlight<'a>, to: &'a MachineId) -> Option<Step> {
        let why = match self.readiness(moving, to) {
            Readiness::Ready => return Some(moving.at(Stage::Stopping, &moving.step.detail)),
            // The new copy waits for the old one to stop, so it is pending for good if that is stuck.
            Readiness::Pending => match self.why_old_copy_is_stuck(moving.step) {
                Some(why) => why,
                None => return self.with_unconfirmed_consumers(moving.step),
            },
            Readiness::Failed(why) => why,
        };
        // Followers may have joined the group on the new machine, and they must go back with it.
        let group = group_of(self.state, Some(to), &moving.step.units);
        Some(self.go_back(moving, &group, why))
    }

    /// Returns a group that has no running copy to the machine that it came from.
    fn go_back(&mut self, moving: &StepInFlight<'a>, group: &[&'a UnitSpec], why: String) -> Step {
        let from = &moving.step.from;
        // No global is protected: one that has started in the group's place must give that up again.
        let fits_back = self.state.without(group, |state| {
            let host = state.hosts.get(from);
            host.is_some_and(|host| check_fit(state, host, &[], group).is_ok())
        });
        let is_bound = group.iter().any(|unit| self.state.cluster.is_bound(unit));
        if fits_back {
            self.state.move_to(from, group, &format!("it came back: {why}"));
        } else if is_bound && !self.state.is_alive(from) {
            // Its data is on the lost machine, so that is still the one to wait for.
            try_evict(self.state, group);
            self.state.bindings.extend(group.iter().map(|unit| (&unit.name, from)));
        } else {
            return moving
                .at(Stage::Failed, format!("{why}; {} cannot take it back", from.short()));
        }
        Step { units: names(group), ..moving.at(Stage::Undoing, why) }
    }

    /// What the new machine's reports say of the group as a whole.
    fn readiness(&self, moving: &StepInFlight, to: &MachineId) -> Readiness {
        let failed = |unit: &UnitSpec, what| Readiness::failed_on(to, unit, what);
        let mut readiness = Readiness::Ready;
        for unit in &moving.group {
            match self.readiness_of_member(moving.step, unit, to) {
                Readiness::Ready => {}
                // A failure says more than a timeout, which it may have caused in another member.
                Readiness::Failed(what) => return failed(unit, what),
                Readiness::Pending if moving.is_overdue => {
                    readiness = failed(unit, self.describe_timeout(unit, to));
                }
                Readiness::Pending => readiness = Readiness::Pending,
            }
        }
        readiness
    }

    fn readiness_of_member(&self, step: &Step, unit: &UnitSpec, to: &MachineId) -> Readiness {
        let cluster = self.state.cluster;
        let Some(status) = cluster.answer(&unit.name, to) else { return Readiness::Pending };
        let was_broken = step.broken.contains(&unit.name);
        match status.phase {
            Phase::Finished if !unit.runs_to_completion() && !was_broken => {
                Readiness::Failed("has exited".into())
            }
            _ if cluster.is_ready(&unit.name, to) => Readiness::Ready,
            Phase::Failed if was_broken => Readiness::Ready,
            _ if was_broken && status.is_waiting_to_start() => Readiness::Ready,
            Phase::Failed => Readiness::Failed(format!("failed: {}", status.detail)),
            Phase::Refused(_) => Readiness::Failed(format!("was refused: {}", status.detail)),
            _ => Readiness::Pending,
        }
    }

    fn describe_timeout(&self, unit: &UnitSpec, to: &MachineId) -> String {
        let cluster = self.state.cluster;
        let last_known = if cluster.is_held_back(&unit.name, to) {
            "the old copy has not stopped".into()
        } else {
            cluster.answer(&unit.name, to).map_or("no answer".into(), ToString::to_string)
        };
        let timeout = self.operation.pace.ready_timeout;
        format!("was not ready within {timeout:?} ({last_known})")
    }

    /// The machine's reports on those of the step's regular units that it still has.
    fn installed_copies(&self, step: &Step, machine: &MachineId) -> Vec<&'a UnitStatus> {
        let cluster = self.state.cluster;
        let regular = step.units.iter().filter(|name| !self.state.is_global(name));
        let reports = regular.filter_map(|name| cluster.report(name, machine));
        reports.filter(|status| status.installed.is_some()).collect()
    }

    /// The step with a remark, once its old copy is being stopped under consumers that may still use it.
    fn with_unconfirmed_consumers(&self, step: &Step) -> Option<Step> {
        let copies = self.installed_copies(step, &step.from);
        let consumers =
            copies.into_iter().find_map(|status| status.discovery().unconfirmed.as_ref())?;
        let remark =
            format!("there was no confirmation from {consumers}, which may still use the old copy");
        step.detail.is_empty().then(|| Step { detail: remark, ..step.clone() })
    }

    /// Why the old copy will not stop, if its machine has given up on that.
    fn why_old_copy_is_stuck(&self, step: &Step) -> Option<String> {
        let copies = self.installed_copies(step, &step.from);
        let stuck = copies.into_iter().find(|status| status.is_stuck())?;
        Some(format!("the old copy on {} will not stop: {}", step.from.short(), stuck.detail))
    }

    /// `Stage::Stopping`: waits for the old machine to confirm that its copy is gone.
    fn await_old_copy_stopping(&self, moving: &StepInFlight) -> Option<Step> {
        let step = moving.step;
        let from = step.from.short();
        let fail = |why: String| Some(moving.at(Stage::Failed, why));
        if step.units.iter().any(|name| self.state.is_placed_on(name, &step.from)) {
            return fail(format!("it lost its new place, and is back on {from}"));
        }
        if let Some(why) = self.why_old_copy_is_stuck(step) {
            return fail(why);
        }
        if !self.installed_copies(step, &step.from).is_empty() {
            if self.operation.cancelled {
                return fail(format!("it was cancelled before {from} had confirmed the stop"));
            }
            return self.with_unconfirmed_consumers(step);
        }
        if step.to.is_some() {
            return Some(moving.at(Stage::Moved, &step.detail));
        }
        // A lost machine reports nothing, which is no proof that the group has stopped.
        if !self.state.is_alive(&step.from) {
            return fail(format!("{from} was lost before it had confirmed the stop"));
        }
        Some(Step { stage: Stage::Stopped, ..step.clone() })
    }

    /// `Stage::Undoing`: waits until the new copy is gone, and a group that stopped first is back.
    fn await_undo(&mut self, moving: &StepInFlight<'a>, to: &MachineId) -> Option<Step> {
        let StepInFlight { step, group, .. } = moving;
        let cluster = self.state.cluster;
        let is_back = self.is_placed_on(group, &step.from);
        let is_ready_or_failed = |unit: &&UnitSpec| {
            let answer = cluster.answer(&unit.name, &step.from);
            cluster.is_ready(&unit.name, &step.from)
                || answer.is_some_and(|status| status.phase == Phase::Failed)
        };
        let is_restarting = is_back && stops_first(group) && !group.iter().all(is_ready_or_failed);
        let is_new_copy_stopping =
            !self.is_placed_on(group, to) && !self.installed_copies(step, to).is_empty();
        if (is_restarting || is_new_copy_stopping) && !moving.is_overdue {
            return None;
        }

        // The detail holds what went wrong. Without one, the step was undone on the operator's word.
        if step.detail.is_empty() {
            let why = self.why_called_off(step).unwrap_or("it was called off");
            return Some(moving.at(Stage::Skipped, why));
        }
        if !is_back {
            return Some(moving.at(Stage::Failed, &step.detail));
        }
        let group = group_of(self.state, Some(&step.from), &step.units);
        let with_whole_group = Step { units: names(&group), ..Step::clone(step) };
        Some(self.give_up(with_whole_group, &group, step.detail.clone()))
    }
}
