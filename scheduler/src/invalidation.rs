//! What each change to a record invalidates, and whether it calls for a new plan.
//!
//! Most changes in a large cluster are statuses that no plan depends on. Of the rest, most concern
//! one unit or one machine, and then only that part of the scheduler's input is built again.

use fleet_model::{
    Invalidated, MachineId, Placement, RecordChange, Transition, UnitName, UnitStatus,
};

/// What has been invalidated since the last plan.
#[derive(Debug, Default, PartialEq, Eq)]
pub enum Invalidation {
    /// This is also how a new leader starts.
    #[default]
    Everything,
    Only(Invalidated),
}

/// Whether a change calls for a new plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replan {
    Needed,
    NotNeeded,
}

/// What must be known of a unit in order to judge a change to one of its statuses.
#[derive(Clone, Copy, Default)]
pub struct UnitContext<'a> {
    pub placement: Option<&'a Placement>,
    pub is_global: bool,
    /// A move or a rollout may be waiting for its reports.
    pub is_awaited: bool,
    /// Its machines report runs that its placement does not record yet.
    pub has_newer_history: bool,
}

impl Invalidation {
    /// Gives what has been invalidated, and starts again with nothing.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::Only(Invalidated::default()))
    }

    /// Takes account of a change. `context` is asked only about the units whose statuses change.
    pub fn observe<'a>(
        &mut self,
        change: &RecordChange,
        context: impl FnOnce(&UnitName) -> UnitContext<'a>,
    ) -> Replan {
        match change {
            RecordChange::Unrelated | RecordChange::Endpoint(_) => return Replan::NotNeeded,
            RecordChange::Status(unit, machine, status) => {
                return self.observe_status(unit, machine, status, context(unit));
            }
            RecordChange::PlanInput | RecordChange::Roster(_) => {}
            RecordChange::Global => self.note(|it| it.has_changed_globals = true),
            RecordChange::Unit(unit)
            | RecordChange::Placement(unit, _)
            | RecordChange::Job(unit)
            | RecordChange::Assignment(unit) => self.add_unit(unit),
            RecordChange::Machine(machine) | RecordChange::Condition(machine, _) => {
                self.add_machine(machine)
            }
        }
        Replan::Needed
    }

    fn observe_status(
        &mut self,
        unit: &UnitName,
        machine: &MachineId,
        status: &Transition<Box<UnitStatus>>,
        context: UnitContext,
    ) -> Replan {
        // A refusal that has been withdrawn matters as much as one that has been made.
        let mut both_sides = status.before.iter().chain(&status.after);
        let affects_placement = context.has_newer_history
            || both_sides.any(|status| affects_placement(status, machine, context.placement));
        if context.is_global {
            // Whether a machine has installed a global decides whether that takes up room there.
            self.note(|it| it.globals_on.extend([machine.clone()]));
        } else if affects_placement {
            self.add_unit(unit);
        }
        if affects_placement || context.is_awaited { Replan::Needed } else { Replan::NotNeeded }
    }

    fn add_unit(&mut self, unit: &UnitName) {
        self.note(|it| it.units.extend([unit.clone()]));
    }

    fn add_machine(&mut self, machine: &MachineId) {
        self.note(|it| it.machines.extend([machine.clone()]));
    }

    fn note(&mut self, add: impl FnOnce(&mut Invalidated)) {
        if let Self::Only(invalidated) = self {
            add(invalidated);
        }
    }
}

/// Whether a plan acts on the status even with no move or rollout under way.
fn affects_placement(
    status: &UnitStatus,
    machine: &MachineId,
    placement: Option<&Placement>,
) -> bool {
    let home = placement.and_then(Placement::machine);
    // A new copy may be waiting for this one to stop.
    let is_old_copy = home.is_some_and(|home| home != machine);
    let adds_to_history =
        placement.is_some_and(|stored| stored.history.after(status) != stored.history);
    status.refusal().is_some() || is_old_copy || adds_to_history
}

#[cfg(test)]
mod tests {
    use fleet_model::{History, Location, Nonce, Phase, RefusalKind};

    use super::*;

    const REFUSED: Option<Phase> = Some(Phase::Refused(RefusalKind::NameTaken));
    const RUNNING: Option<Phase> = Some(Phase::Running);

    fn on_m1() -> Placement {
        Placement {
            request: Nonce(1),
            location: Location::On("m1".parse().unwrap()),
            reason: String::new(),
            tied_to: None,
            refused_by: [].into(),
            history: History::default(),
        }
    }

    fn status_change(machine: &str, before: Option<Phase>, after: Option<Phase>) -> RecordChange {
        let status = |phase| Box::new(UnitStatus::new(Nonce(1), phase, ""));
        let status = Transition { before: before.map(status), after: after.map(status) };
        RecordChange::Status("a.service".parse().unwrap(), machine.parse().unwrap(), status)
    }

    /// Says whether a plan is needed, and what has been invalidated.
    fn effect(change: RecordChange, context: UnitContext) -> String {
        let mut invalidation = Invalidation::Only(Invalidated::default());
        let replan = invalidation.observe(&change, |_| context);
        let names: Vec<_> = match invalidation {
            Invalidation::Everything => vec!["everything".into()],
            Invalidation::Only(Invalidated {
                units,
                machines,
                globals_on,
                has_changed_globals,
            }) => {
                let mut names: Vec<_> = units.iter().map(ToString::to_string).collect();
                names.extend(machines.iter().map(ToString::to_string));
                names.extend(globals_on.iter().map(|machine| format!("globals on {machine}")));
                names.extend(has_changed_globals.then(|| "globals".to_owned()));
                names
            }
        };
        format!("{replan:?} [{}]", names.join(" "))
    }

    #[test]
    fn an_ordinary_status_costs_no_plan_unless_something_waits_for_it() {
        let placement = on_m1();
        let placed = UnitContext { placement: Some(&placement), ..UnitContext::default() };
        let started = || status_change("m1", None, RUNNING);
        assert_eq!(effect(started(), placed), "NotNeeded []");
        assert_eq!(effect(started(), UnitContext { is_awaited: true, ..placed }), "Needed []");
        let global = UnitContext { is_global: true, ..UnitContext::default() };
        assert_eq!(effect(started(), global), "NotNeeded [globals on m1]");
    }

    #[test]
    fn a_refusal_or_an_old_copy_matters_when_it_comes_and_when_it_goes() {
        let placement = on_m1();
        let placed = UnitContext { placement: Some(&placement), ..UnitContext::default() };
        for change in [
            status_change("m1", None, REFUSED),
            status_change("m1", REFUSED, RUNNING),
            status_change("m2", None, RUNNING),
            status_change("m2", RUNNING, None),
        ] {
            assert_eq!(effect(change, placed), "Needed [a.service]");
        }
    }

    #[test]
    fn a_global_invalidates_only_the_globals_and_a_credential_nothing() {
        assert_eq!(effect(RecordChange::Global, UnitContext::default()), "Needed [globals]");
        assert_eq!(effect(RecordChange::Unrelated, UnitContext::default()), "NotNeeded []");
    }
}
