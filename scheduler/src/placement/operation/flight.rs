//! Following a step that is in flight. Each function gives the step's next stage, if that is due.

use fleet_model::{Availability, MachineId, Phase, RefusalKind, Stage, Step, UnitSpec, UnitStatus};

use super::route::{group_of, names};
use super::{Run, evict, stops_first};

enum Arrival {
    Pending,
    Ready,
    Failed(String),
}

impl<'a> Run<'a, '_> {
    pub(super) fn follow(&mut self, index: u32, step: &'a Step, overdue: bool) -> Option<Step> {
        if let Some(name) = step.units.iter().find(|name| self.board.frozen.contains(name)) {
            let why =
                format!("a record that {name} depends on cannot be read, so it is left as it is");
            return Some(step.clone().at(Stage::Failed, why));
        }
        let group = self.members(step);
        match (step.stage, &step.to) {
            (Stage::Finishing, _) => self.await_jobs(index, step, overdue),
            (Stage::Starting, Some(to)) if self.is_at(&group, to) => {
                self.await_only_copy(step, &group, to, overdue)
            }
            (Stage::Starting, Some(to))
                if stops_first(&group)
                    && group.iter().all(|unit| self.board.home(&unit.name).is_none()) =>
            {
                Some(self.go_back(step, &group, format!("it has lost its place on {}", to.short())))
            }
            (Stage::Starting, Some(to)) => self.await_second_copy(step, &group, to, overdue),
            (Stage::Undoing, Some(to)) => self.await_undoing(step, &group, to, overdue),
            _ => self.await_departure(step),
        }
    }

    fn is_at(&self, group: &[&UnitSpec], machine: &MachineId) -> bool {
        !group.is_empty() && group.iter().all(|unit| self.board.home(&unit.name) == Some(machine))
    }

    /// The old copy runs meanwhile.
    fn await_second_copy(
        &mut self,
        step: &'a Step,
        group: &[&'a UnitSpec],
        to: &'a MachineId,
        overdue: bool,
    ) -> Option<Step> {
        let board = &*self.board;
        let is_intact = self.is_at(group, &step.from)
            && group.iter().all(|unit| board.visitors().contains(&(&unit.name, to)))
            && !group.iter().any(|unit| {
                board.refusing(&unit.name, to).is_some_and(|no| no.kind == RefusalKind::NameTaken)
            })
            && names(&group_of(board, Some(&step.from), &step.units)) == names(group)
            && board
                .hosts
                .get(to)
                .is_some_and(|host| host.machine.availability == Availability::Open);
        let next = match self.arrival(step, group, to, overdue) {
            _ if !is_intact => step.clone().at(Stage::Queued, ""),
            _ if self.called_off(step).is_some() => step.clone().at(Stage::Undoing, ""),
            Arrival::Pending => return None,
            Arrival::Failed(why) => step.clone().at(Stage::Undoing, why),
            Arrival::Ready => {
                self.hand_over(step, group, to);
                self.naming_jobs_cut_short(step.clone()).at(Stage::Stopping, "")
            }
        };
        step.units.iter().for_each(|name| self.board.dismiss(name, to));
        Some(next)
    }

    /// The old copy has been told to stop, or is lost. Cancelling would only mean a second outage.
    fn await_only_copy(
        &mut self,
        step: &'a Step,
        group: &[&'a UnitSpec],
        to: &'a MachineId,
        overdue: bool,
    ) -> Option<Step> {
        let why = match self.arrival(step, group, to, overdue) {
            Arrival::Pending => self.stuck_copy(step)?,
            Arrival::Ready => return Some(step.clone().at(Stage::Stopping, "")),
            Arrival::Failed(why) => why,
        };
        Some(self.go_back(step, &group_of(self.board, Some(to), &step.units), why))
    }

    fn go_back(&mut self, step: &'a Step, group: &[&'a UnitSpec], why: String) -> Step {
        // A global that has started in its place since must give that up again.
        let fits_back = self.board.without(group, |board| {
            board.hosts.get(&step.from).map(|host| board.check_fit(host, &[], group).is_ok())
        });
        match fits_back {
            Some(true) => {
                self.board.settle(&step.from, group, &format!("it came back: {why}"));
            }
            // Its data is on the lost machine, so that is still the one to wait for.
            None if group.iter().any(|unit| self.board.cluster.is_bound(unit)) => {
                evict(self.board, group);
                self.board.ties.extend(group.iter().map(|unit| (&unit.name, &step.from)));
            }
            _ => {
                let why = format!("{why}; {} cannot take it back", step.from.short());
                return step.clone().at(Stage::Failed, why);
            }
        }
        Step { units: names(group), ..step.clone() }.at(Stage::Undoing, why)
    }

    fn arrival(&self, step: &Step, group: &[&UnitSpec], to: &MachineId, overdue: bool) -> Arrival {
        let mut arrival = Arrival::Ready;
        for unit @ UnitSpec { name, .. } in group {
            let failed =
                |what: String| Arrival::Failed(format!("on {}, {name} {what}", to.short()));
            match self.board.cluster.answer(name, to) {
                Some(UnitStatus { phase: Phase::Finished, .. })
                    if !unit.runs_to_completion() && !step.broken.contains(name) =>
                {
                    return failed("has exited".into());
                }
                Some(_) if self.board.cluster.is_ready(name, to) => {}
                Some(UnitStatus { phase: Phase::Failed, .. }) if step.broken.contains(name) => {}
                Some(UnitStatus { phase: Phase::Failed, detail, .. }) => {
                    return failed(format!("failed: {detail}"));
                }
                Some(UnitStatus { phase: Phase::Refused(_), detail, .. }) => {
                    return failed(format!("was refused: {detail}"));
                }
                status if overdue => {
                    let state = match self.board.cluster.is_held_back(name, to) {
                        true => "the old copy has not stopped".into(),
                        false => status.map_or("no answer".into(), ToString::to_string),
                    };
                    let limit = self.operation.pace.ready_timeout;
                    arrival = failed(format!("was not ready within {limit:?} ({state})"));
                }
                _ => arrival = Arrival::Pending,
            }
        }
        arrival
    }

    /// What the machine says of the step's units that it still has.
    fn remains(&self, step: &'a Step, machine: &MachineId) -> Vec<&'a UnitStatus> {
        let cluster = self.board.cluster;
        let regular = step.units.iter().filter(|name| !cluster.globals.contains_key(name));
        let reports = regular.filter_map(|name| cluster.report(name, machine));
        reports.filter(|status| status.installed.is_some()).collect()
    }

    /// Why the old copy will not stop, if its machine has given up on that.
    fn stuck_copy(&self, step: &'a Step) -> Option<String> {
        let stuck = self.remains(step, &step.from).into_iter().find(|status| status.is_stuck())?;
        Some(format!("the old copy on {} will not stop: {}", step.from.short(), stuck.detail))
    }

    fn await_departure(&self, step: &'a Step) -> Option<Step> {
        let fail = |why: String| Some(step.clone().at(Stage::Failed, why));
        let from = step.from.short();
        if step.units.iter().any(|name| self.board.home(name) == Some(&step.from)) {
            return fail(format!("it lost its new place, and is back on {from}"));
        }
        let remains = self.remains(step, &step.from);
        if let Some(why) = self.stuck_copy(step) {
            return fail(why);
        }
        match step.to {
            _ if !remains.is_empty() && !self.operation.cancelled => None,
            _ if !remains.is_empty() => {
                fail(format!("it was cancelled before {from} had confirmed the stop"))
            }
            Some(_) => Some(step.clone().at(Stage::Moved, "")),
            None if self.board.hosts.contains_key(&step.from) => {
                Some(Step { stage: Stage::Stopped, ..step.clone() })
            }
            None => fail(format!("{from} was lost before it had confirmed the stop")),
        }
    }

    fn await_undoing(
        &mut self,
        step: &'a Step,
        group: &[&'a UnitSpec],
        to: &MachineId,
        overdue: bool,
    ) -> Option<Step> {
        let is_home = self.is_at(group, &step.from);
        let has_answered = |unit: &&UnitSpec| {
            let cluster = self.board.cluster;
            let answer = cluster.answer(&unit.name, &step.from);
            cluster.is_ready(&unit.name, &step.from)
                || answer.is_some_and(|status| status.phase == Phase::Failed)
        };
        let is_coming_back = is_home && stops_first(group) && !group.iter().all(has_answered);
        let is_leaving = !self.is_at(group, to) && !self.remains(step, to).is_empty();
        if (is_coming_back || is_leaving) && !overdue {
            return None;
        }
        Some(match self.called_off(step) {
            why if step.detail.is_empty() => {
                step.clone().at(Stage::Skipped, why.unwrap_or("it was called off"))
            }
            _ if is_home => {
                let group = group_of(self.board, Some(&step.from), &step.units);
                self.give_up(
                    Step { units: names(&group), ..step.clone() },
                    &group,
                    step.detail.clone(),
                )
            }
            _ => Step { stage: Stage::Failed, ..step.clone() },
        })
    }
}
