//! Beginning a queued step.
//!
//! The step was proposed some time ago, and the cluster may have changed since. So everything is
//! decided again: which units form the group, where they are, and where they can go.

use fleet_model::{MachineId, MoveOrder, Phase, Request, Stage, Step, UnitName, UnitSpec};

use super::pass::OperationPass;
use super::route::{find_destination, group_of, is_allowed_destination};
use super::stop::stops_first;
use crate::placement::group::{Group, names};
use crate::placement::state::Fallback;

/// What has become of a queued step's units.
enum Located<'a> {
    /// They still have to move. The step names the group and the machine that they have now.
    ToMove { step: Step, group: Group<'a> },
    /// There is nothing to move, and this is the step at its last stage.
    Over(Step),
}

impl<'a> OperationPass<'a, '_> {
    /// The step at its next stage, or `None` if it must wait for other steps or for a rollout.
    ///
    /// A step comes here while it is queued, and a second time if it has waited for jobs to finish.
    pub(super) fn begin(&mut self, waiting: &Step) -> Option<Step> {
        if waiting.units.iter().any(|name| self.is_moving(name)) {
            return None;
        }
        let (step, group) = match self.locate(waiting) {
            Located::ToMove { step, group } => (step, group),
            Located::Over(step) => return Some(step),
        };
        // A step that has paused its timers has begun already, and rollouts are waiting for it.
        let is_first_try = waiting.stage == Stage::Queued;
        if (is_first_try && self.is_busy(&group)) || self.has_sibling_down(&group) {
            return None;
        }
        if let Some(sibling) = self.sibling_that_failed_to_move(&group) {
            let why =
                format!("it is not stopped, as its sibling {sibling} has just failed to move");
            return Some(self.give_up(Step { to: None, ..step }, &group, why));
        }

        if let Some(why) = self.why_it_could_not_start_again(&step, &group) {
            // What it waits for may be down only because it is moving too.
            if self.steps_with_downtime().next().is_some() {
                return None;
            }
            return Some(self.give_up(Step { to: None, ..step }, &group, why));
        }

        // The proposed machine is tried first, so that the dry run comes true if it can.
        let request = &self.operation.request;
        let mut to = find_destination(self.state, request, &step.from, &group, step.to.as_ref());
        if let Err(why) = &to {
            if self.may_get_room_from_other_steps(waiting) {
                return None;
            }
            // A rebalance chose this very move for its gain. No other is known to be worth a restart.
            if matches!(request, Request::Rebalance { .. }) {
                return Some(step.at(Stage::Skipped, why));
            }
            to = find_destination(self.state, request, &step.from, &group, None);
        }

        let will_leave = to.is_ok() || self.stops_if_it_cannot_move(&group);
        // A copy that `fleetctl run` has made needs no other machine, as it goes when its run ends.
        let has_run = self.runs_on_source(&step).next().is_some();
        if is_first_try && (will_leave || has_run) && self.has_jobs_to_finish(&step) {
            return Some(Step { to: to.ok().cloned(), ..step }.at(Stage::Finishing, ""));
        }
        match to {
            Ok(to) if self.is_fallback_of_a_step(to) => None,
            Ok(to) if self.needs_preparation(&group) => {
                Some(self.begin_preparation(step, &group, to))
            }
            Ok(to) => Some(self.start_new_copy(step, &group, to)),
            Err(why) => Some(self.give_up(Step { to: None, ..step }, &group, why)),
        }
    }

    /// A running group that stops first would stay down for as long as its `WaitFor=` is not met.
    fn why_it_could_not_start_again(&self, step: &Step, group: &[&UnitSpec]) -> Option<String> {
        let cluster = self.state.cluster;
        let mut running = group.iter().filter(|unit| {
            self.state.is_placed(&unit.name) && !self.is_down(&unit.name, &step.from)
        });
        let awaited = running.find_map(|unit| cluster.unmet_waits.get(&unit.name))?;
        stops_first(group).then(|| format!("it could not start again, as it waits for {awaited}"))
    }

    /// Finds the step's units in the cluster as it is now.
    fn locate(&self, waiting: &Step) -> Located<'a> {
        let machines = || waiting.units.iter().filter_map(|name| self.state.placed_on(name));
        let expected = machines().find(|machine| **machine == waiting.from);
        let machine = expected.or_else(|| machines().next());
        if let Some(why) = self.why_needless(waiting, machine) {
            return Located::Over(waiting.clone().at(Stage::Skipped, why));
        }
        let group = group_of(self.state, machine, &waiting.units);
        if group.is_empty() {
            let why = "it waits for a unit that it follows";
            return Located::Over(waiting.clone().at(Stage::Failed, why));
        }
        let from = machine.unwrap_or(&waiting.from).clone();
        let step = Step::queued(names(&group), from, waiting.to.clone());
        Located::ToMove { step, group }
    }

    /// Why the step is no longer needed, now that its units are on `machine`, or on none.
    ///
    /// A drain or a rebalance only wanted the units off the step's machine. A move also cares where
    /// they end up, so it goes ahead from wherever they are.
    fn why_needless(&self, step: &Step, machine: Option<&MachineId>) -> Option<String> {
        let request = &self.operation.request;
        let is_move = matches!(request, Request::Move { .. });
        let is_allowed = |machine| {
            let host = self.state.hosts.get(machine);
            host.is_some_and(|host| is_allowed_destination(request, host.machine))
        };
        match machine {
            Some(machine) if *machine == step.from => None,
            Some(machine) if is_move && !is_allowed(machine) => None,
            Some(machine) => Some(format!("it has gone to {} by itself", machine.short())),
            None if self.members(step).is_empty() => Some("it is no longer loaded".into()),
            None if is_move => None,
            None => Some("it has lost its machine".into()),
        }
    }

    /// Assigns the group to its new machine, and returns the step at `Stage::Starting`.
    pub(super) fn start_new_copy(
        &mut self,
        mut step: Step,
        group: &[&'a UnitSpec],
        to: &'a MachineId,
    ) -> Step {
        // A member that is not running now cannot be expected to run after the move.
        let broken =
            step.units.iter().filter(|name| self.is_down(name, &step.from)).cloned().collect();

        let has_old_copy = group.iter().all(|unit| self.state.is_placed(&unit.name));
        if has_old_copy && !stops_first(group) {
            for unit in group {
                self.state.add_surge_copy(unit, to);
            }
        } else {
            step = self.with_jobs_cut_short(step);
            self.switch_over(&step, group, to);
            for unit in group {
                self.state.fallbacks.push(Fallback { machine: step.from.clone(), unit });
            }
        }
        let must_stop_old_copy = has_old_copy && stops_first(group);
        let order = if must_stop_old_copy { MoveOrder::StopFirst } else { MoveOrder::StartFirst };
        Step { to: Some(to.clone()), stage: Stage::Starting, order, broken, ..step }
    }

    /// Whether the machine says that the unit is not running, and is not about to.
    fn is_down(&self, name: &UnitName, machine: &MachineId) -> bool {
        self.state.cluster.answer(name, machine).is_some_and(|status| {
            matches!(status.phase, Phase::Failed | Phase::Finished) || status.is_waiting_to_start()
        })
    }

    /// Whether a step in flight, of any operation, has the unit.
    fn is_moving(&self, name: &UnitName) -> bool {
        self.in_flight.values().any(|step| step.units.contains(name))
    }

    /// Whether another step or a rollout has a member of the group, and must be waited for.
    fn is_busy(&self, group: &[&UnitSpec]) -> bool {
        let holds = &self.state.cluster.holds;
        let may_go_down = stops_first(group) || self.stops_if_it_cannot_move(group);
        group.iter().any(|UnitSpec { name, .. }| {
            let is_being_updated = holds.updating.contains(name) && self.state.is_placed(name);
            let must_stay_up = holds.needed.contains(name) && !self.is_forced_drain();
            self.is_moving(name) || is_being_updated || (must_stay_up && may_go_down)
        })
    }

    /// Whether a step of this operation is moving a group, and so may free room for `waiting`.
    fn may_get_room_from_other_steps(&self, waiting: &Step) -> bool {
        self.own_steps_in_flight().any(|other| {
            // Two steps that had both let their jobs finish would otherwise wait for each other.
            let would_deadlock = waiting.stage != Stage::Queued && other.stage == Stage::Finishing;
            other.to.is_some() && !would_deadlock
        })
    }

    /// The steps, of all operations, whose groups are down while they move, or are about to be.
    fn steps_with_downtime(&self) -> impl Iterator<Item = &Step> {
        self.in_flight.values().filter(|step| {
            matches!(step.stage, Stage::Preparing | Stage::Starting | Stage::Undoing)
                && stops_first(&self.members(step))
        })
    }

    /// Whether the group would go down while a sibling is down. Two instances of a template that
    /// stopped together could cost their service its quorum.
    fn has_sibling_down(&self, group: &[&UnitSpec]) -> bool {
        let mut units_down = self.steps_with_downtime().flat_map(|step| &step.units);
        stops_first(group) && units_down.any(|name| has_sibling_of(group, name))
    }

    /// For a group that stops first, a sibling that this operation has tried and failed to move.
    /// What kept that one from starting again may well keep this one.
    fn sibling_that_failed_to_move(&self, group: &[&UnitSpec]) -> Option<UnitName> {
        if !stops_first(group) {
            return None;
        }
        let stored = self.state.cluster.operations.get(&self.id);
        let stored_steps = stored.into_iter().flat_map(|(_, steps)| steps.values());
        let steps = stored_steps.chain(self.updated_steps());
        // A failed step with no destination never stopped its group.
        let failed = steps.filter(|step| step.stage == Stage::Failed && step.to.is_some());
        failed.flat_map(|step| &step.units).find(|name| has_sibling_of(group, name)).cloned()
    }

    /// Whether a group that stopped first may yet need its room on the machine again.
    fn is_fallback_of_a_step(&self, machine: &MachineId) -> bool {
        self.steps_with_downtime().any(|step| step.from == *machine)
    }
}

/// Whether a member of the group is an instance of the same template as `name`.
fn has_sibling_of(group: &[&UnitSpec], name: &UnitName) -> bool {
    let Some(template) = name.family() else { return false };
    group.iter().any(|unit| unit.name.family() == Some(template))
}
