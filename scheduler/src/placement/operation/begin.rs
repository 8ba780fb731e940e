//! Beginning a queued step, on the cluster as it is by now.

use fleet_model::{
    Holds, MachineId, OperationUpdate, Phase, Request, Stage, Step, UnitName, UnitSpec,
};

use super::route::{allows, destination, group_of, names};
use super::{Run, stops_first};

impl<'a> Run<'a, '_> {
    /// The step at its next stage, or `None` if it must wait for others.
    pub(super) fn begin(&mut self, queued: &Step) -> Option<Step> {
        if queued.units.iter().any(|name| self.is_in_flight(name)) {
            return None;
        }
        let (step, group) = match self.locate(queued) {
            Ok(found) => found,
            Err((stage, why)) => return Some(queued.clone().at(stage, why)),
        };
        let Holds { updating, needed } = &self.board.cluster.holds;
        let goes_down = stops_first(&group) || self.stops_if_it_cannot_move(&group);
        let is_busy = |name| {
            self.is_in_flight(name)
                || (updating.contains(name) && self.board.home(name).is_some())
                || (needed.contains(name) && goes_down && !self.is_forced())
        };
        // A step that has paused its timers has begun already, and rollouts wait for it.
        let is_fresh = queued.stage == Stage::Queued;
        if (is_fresh && group.iter().any(|unit| is_busy(&unit.name)))
            || self.has_sibling_down(&group)
        {
            return None;
        }
        if let Some(sibling) = self.failed_sibling(&group) {
            let why =
                format!("it is not stopped, as its sibling {sibling} has just failed to move");
            return Some(self.give_up(Step { to: None, ..step }, &group, why));
        }
        let request = &self.operation.request;
        let mut to = destination(self.board, request, &step.from, &group, step.to.as_ref());
        // Two steps that had both let their jobs finish would otherwise wait for each other.
        let may_leave_room =
            |flight: &Step| flight.to.is_some() && (is_fresh || flight.stage != Stage::Finishing);
        if to.is_err() && self.own_flights().any(may_leave_room) {
            return None;
        }
        match (request, &to) {
            (Request::Rebalance { .. }, Err(why)) => return Some(step.at(Stage::Skipped, why)),
            (_, Err(_)) => to = destination(self.board, request, &step.from, &group, None),
            (_, Ok(_)) => {}
        }
        let will_stop = to.is_ok() || self.stops_if_it_cannot_move(&group);
        if is_fresh && will_stop && self.has_jobs_to_finish(&step) {
            return Some(Step { to: to.ok().cloned(), ..step }.at(Stage::Finishing, ""));
        }
        match to {
            Ok(to) if self.is_a_way_back(to) => None,
            Ok(to) => Some(self.start(step, &group, to)),
            Err(why) => Some(self.give_up(Step { to: None, ..step }, &group, why)),
        }
    }

    /// The step with the machine and the group that its units have now, or how it ends.
    fn locate(&self, queued: &Step) -> Result<(Step, Vec<&'a UnitSpec>), (Stage, String)> {
        let (board, request) = (&*self.board, &self.operation.request);
        let skip = |why: String| Err((Stage::Skipped, why));
        let homes = || queued.units.iter().filter_map(|name| board.home(name));
        let home = homes().find(|home| **home == queued.from).or_else(|| homes().next());
        let suits = |home| board.hosts.get(home).is_some_and(|host| allows(request, host.machine));
        match (request, home) {
            (_, Some(home)) if *home == queued.from => {}
            (_, None) if self.members(queued).is_empty() => {
                return skip("it is no longer loaded".into());
            }
            (Request::Move { .. }, Some(home)) if !suits(home) => {}
            (Request::Move { .. }, None) => {}
            (_, Some(home)) => return skip(format!("it has gone to {} by itself", home.short())),
            (_, None) => return skip("it has lost its machine".into()),
        }
        let group = group_of(board, home, &queued.units);
        if group.is_empty() {
            return Err((Stage::Failed, "it waits for a unit that it follows".into()));
        }
        let from = home.unwrap_or(&queued.from).clone();
        Ok((Step::queued(names(&group), from, queued.to.clone()), group))
    }

    fn start(&mut self, mut step: Step, group: &[&'a UnitSpec], to: &'a MachineId) -> Step {
        let cluster = self.board.cluster;
        let has_failed = |name: &&_| {
            cluster
                .answer(name, &step.from)
                .is_some_and(|s| matches!(s.phase, Phase::Failed | Phase::Finished))
        };
        let broken = step.units.iter().filter(has_failed).cloned().collect();
        if stops_first(group) || group.iter().any(|unit| self.board.home(&unit.name).is_none()) {
            step = self.naming_jobs_cut_short(step);
            self.hand_over(&step, group, to);
            self.board.away.extend(group.iter().map(|unit| (step.from.clone(), *unit)));
        } else {
            group.iter().for_each(|unit| self.board.receive(to, unit));
        }
        Step { to: Some(to.clone()), stage: Stage::Starting, broken, ..step }
    }

    /// Makes `to` the group's home, which withdraws its old copy.
    pub(super) fn hand_over(&mut self, step: &Step, group: &[&'a UnitSpec], to: &'a MachineId) {
        let reason = format!("operation {} moved it from {}", self.id, step.from.short());
        self.board.settle(to, group, &reason);
    }

    fn is_in_flight(&self, name: &UnitName) -> bool {
        self.in_flight.values().any(|flight| flight.units.contains(name))
    }

    /// The groups that are down while they move, each with its step.
    fn down_flights(&self) -> impl Iterator<Item = (&Step, Vec<&'a UnitSpec>)> {
        let in_flight = self
            .in_flight
            .values()
            .filter(|flight| matches!(flight.stage, Stage::Starting | Stage::Undoing));
        in_flight
            .map(|flight| (flight, self.members(flight)))
            .filter(|(_, group)| stops_first(group))
    }

    /// Two instances of a template that stopped together could cost their service its quorum.
    fn has_sibling_down(&self, group: &[&UnitSpec]) -> bool {
        stops_first(group)
            && self
                .down_flights()
                .any(|(flight, _)| flight.units.iter().any(|name| has_sibling(group, name)))
    }

    /// What kept one from starting again may well keep the next.
    fn failed_sibling(&self, group: &[&UnitSpec]) -> Option<UnitName> {
        let stored = self
            .board
            .cluster
            .operations
            .get(&self.id)
            .into_iter()
            .flat_map(|(_, steps)| steps.values());
        let fresh = self.advances.iter().filter_map(|advance| match advance {
            OperationUpdate::Step(_, step) => Some(step),
            _ => None,
        });
        let failed =
            stored.chain(fresh).filter(|step| step.stage == Stage::Failed && step.to.is_some());
        failed
            .flat_map(|step| &step.units)
            .find(|name| stops_first(group) && has_sibling(group, name))
            .cloned()
    }

    /// Whether a group that stopped first may yet need its room on the machine again.
    fn is_a_way_back(&self, machine: &MachineId) -> bool {
        self.down_flights().any(|(flight, _)| flight.from == *machine)
    }
}

fn has_sibling(group: &[&UnitSpec], name: &UnitName) -> bool {
    name.family().is_some_and(|family| group.iter().any(|unit| unit.name.family() == Some(family)))
}
