//! Advancing operations: each pass takes every step as far as machines' reports allow.

mod begin;
mod drain;
mod flight;
mod jobs;
pub(super) mod route;

use std::collections::BTreeMap;

use fleet_model::{
    Availability, Operation, OperationId, OperationUpdate, Outcome, Request, Stage, Step, Steps,
    UnitSpec, Verdict,
};

use super::board::Board;

/// One operation, during one pass.
struct Run<'a, 'b> {
    board: &'b mut Board<'a>,
    id: OperationId,
    operation: &'a Operation,
    /// Of all operations, as this pass has left them so far.
    in_flight: &'b mut BTreeMap<(OperationId, u32), Step>,
    advances: Vec<OperationUpdate>,
}

pub(super) fn advance_all(board: &mut Board) -> Vec<(OperationId, OperationUpdate)> {
    let operations = &board.cluster.operations;
    let mut in_flight = BTreeMap::new();
    for (&id, (_, steps)) in operations {
        let moving = steps.iter().filter(|(_, step)| step.stage.is_in_flight());
        in_flight.extend(moving.map(|(&index, step)| ((id, index), step.clone())));
    }
    let mut advances = Vec::new();
    for (&id, (operation, steps)) in operations {
        let mut run = Run { board, id, operation, in_flight: &mut in_flight, advances: Vec::new() };
        if steps.len() >= operation.planned as usize || operation.cancelled {
            run.advance(steps);
        }
        advances.extend(run.advances.into_iter().map(|advance| (id, advance)));
    }
    jobs::pause_triggers(board, in_flight.values());
    advances
}

impl<'a> Run<'a, '_> {
    fn advance(&mut self, steps: &'a Steps) {
        for (&index, step) in steps.iter().filter(|(_, step)| step.stage.is_in_flight()) {
            let overdue = self.board.cluster.overdue.contains(&(self.id, index));
            if let Some(next) = self.follow(index, step, overdue) {
                self.set(index, next);
            }
        }
        // Steps begin in their order, as a later one may need the room that an earlier one leaves.
        let mut blocked = self
            .advances
            .iter()
            .any(|a| matches!(a, OperationUpdate::Step(_, step) if step.stage == Stage::Queued));
        for (&index, step) in steps.iter().filter(|(_, step)| step.stage == Stage::Queued) {
            if let Some(why) = self.called_off(step) {
                self.set(index, step.clone().at(Stage::Skipped, why));
                continue;
            }
            blocked = blocked
                || self.own_flights().count() >= self.operation.pace.max_in_flight.get() as usize;
            match (!blocked).then(|| self.begin(step)).flatten() {
                Some(next) => self.set(index, next),
                None => blocked = true,
            }
        }
        if steps.values().all(|step| step.stage.is_final()) {
            self.conclude(steps);
        }
    }

    fn conclude(&mut self, steps: &Steps) {
        let problems = match &self.operation.request {
            Request::Drain { machines, .. } if !self.operation.cancelled => {
                self.vacate(machines, steps)
            }
            _ => Some(Vec::new()),
        };
        let Some(problems) = problems else { return };
        let verdict = if self.operation.cancelled {
            Verdict::Cancelled
        } else if problems.is_empty() && steps.values().all(|step| step.stage != Stage::Failed) {
            Verdict::Done
        } else {
            Verdict::Failed
        };
        self.advances.push(OperationUpdate::End(Outcome { verdict, problems }));
    }

    fn set(&mut self, index: u32, step: Step) {
        match step.stage.is_in_flight() {
            true => self.in_flight.insert((self.id, index), step.clone()),
            false => self.in_flight.remove(&(self.id, index)),
        };
        self.advances.push(OperationUpdate::Step(index, step));
    }

    fn own_flights(&self) -> impl Iterator<Item = &Step> {
        self.in_flight.range((self.id, 0)..=(self.id, u32::MAX)).map(|(_, step)| step)
    }

    /// Why the operator no longer wants the step, if that is so.
    fn called_off(&self, step: &Step) -> Option<&'static str> {
        let is_open = || {
            self.board
                .hosts
                .get(&step.from)
                .is_some_and(|host| host.machine.availability == Availability::Open)
        };
        match self.operation.request {
            _ if self.operation.cancelled => Some("the operation was cancelled"),
            Request::Drain { .. } if is_open() => Some("the machine was uncordoned"),
            _ => None,
        }
    }

    /// Those of the step's units that are still loaded or launched.
    fn members(&self, step: &Step) -> Vec<&'a UnitSpec> {
        step.units.iter().filter_map(|name| self.board.spec(name)).collect()
    }

    fn is_forced(&self) -> bool {
        matches!(self.operation.request, Request::Drain { force: true, .. })
    }

    fn stops_if_it_cannot_move(&self, group: &[&UnitSpec]) -> bool {
        stops_if_it_cannot_move(self.board, &self.operation.request, group)
    }

    /// Ends a step whose group cannot leave, or stops the group where it is.
    fn give_up(&mut self, step: Step, group: &[&'a UnitSpec], why: String) -> Step {
        if self.stops_if_it_cannot_move(group)
            && self.called_off(&step).is_none()
            && evict(self.board, group)
        {
            return self.naming_jobs_cut_short(Step { to: None, ..step }).at(Stage::Stopping, why);
        }
        step.at(Stage::Failed, why)
    }
}

/// Takes the group off its machine, to wait for a place like one whose machine was lost.
pub(super) fn evict<'a>(board: &mut Board<'a>, group: &[&'a UnitSpec]) -> bool {
    let may_go = group.iter().all(|unit| !board.frozen.contains(&unit.name));
    if may_go {
        board.unseat(group);
        board.evicted.extend(group.iter().map(|unit| &unit.name));
    }
    may_go
}

/// A drain stops a stateful group on its machine, unless `OnMachineLoss=wait` asks to keep it up.
/// With `--force` it stops any group.
pub(super) fn stops_if_it_cannot_move(
    board: &Board,
    request: &Request,
    group: &[&UnitSpec],
) -> bool {
    let &Request::Drain { force, .. } = request else { return false };
    let has_data = group.iter().any(|unit| board.cluster.has_data(unit));
    force || (has_data && !group.iter().any(|unit| unit.waits_for_its_machine()))
}

fn stops_first(group: &[&UnitSpec]) -> bool {
    !group.iter().all(|unit| unit.may_overlap())
}
