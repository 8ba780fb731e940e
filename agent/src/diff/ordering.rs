//! Holding back stops and starts for the sake of the units that they are tied to.

use fleet_model::{Nonce, UnitName};

use super::action::{Action, Actions, Step};
use super::graph::{Graph, Reached};
use super::lifecycle::stop_may_wait;
use crate::names;
use crate::placement::PlacementFacts;
use crate::state::{DesiredUnits, HostState};

/// Leaves a unit running while it is tied to one that is not prepared, so that both are replaced
/// together. A stop waits in two cases:
///
/// - systemd would take the unprepared unit down with it. That unit could not come back before it
///   is prepared, which may be never.
/// - The start that follows the stop would wait for the unprepared unit, so the stopped unit would
///   be down for all that time. A preparation that has failed holds back no start, and so does not
///   count here.
pub(super) fn hold_back_stops(
    actions: &mut Actions,
    failed_preparations: &[UnitName],
    desired: &DesiredUnits,
    host: &HostState,
) {
    let mut waiting = units_where(actions, Action::is_preparing);
    if waiting.is_empty() && failed_preparations.is_empty() {
        return;
    }
    let mut stops = units_where(actions, |action| *action == Action::Take(Step::Stop));
    stops.retain(|name| match (host.installed.get(name), desired.wanted.get(name)) {
        (Some(unit), Some(wanted)) => stop_may_wait(unit, wanted, host),
        _ => false,
    });
    if stops.is_empty() {
        return;
    }

    let mut stop_ties = stop_ties(host);
    let mut start_ties = StartTies::new(desired);
    let mut must_stay_up = [&waiting[..], failed_preparations].concat();
    must_stay_up.retain(|name| host.is_up(name));
    // A unit whose stop is held back is then in the same position as an unprepared one, so each
    // round goes on from the units that the last one held back.
    while !waiting.is_empty() || !must_stay_up.is_empty() {
        let harmful_stops = stop_ties.search(&must_stay_up);
        let blocked_starts = start_ties.search(&waiting, desired, host);

        let mut held_back = Vec::new();
        for name in std::mem::take(&mut stops) {
            match harmful_stops.source_of(&name).or_else(|| blocked_starts.cause_for(&name)) {
                Some(cause) => {
                    let unprepared = root_cause(cause, actions);
                    actions.insert(name.clone(), Action::WaitForPreparationOf(unprepared));
                    held_back.push(name);
                }
                None => stops.push(name),
            }
        }
        must_stay_up.clone_from(&held_back);
        waiting = held_back;
    }
}

/// The unprepared unit that `cause` is held back for, or else `cause` itself.
fn root_cause(cause: &UnitName, actions: &Actions) -> UnitName {
    match actions.get(cause) {
        Some(Action::WaitForPreparationOf(unprepared)) => unprepared.clone(),
        _ => cause.clone(),
    }
}

/// Makes a start wait for every file of its `MachineOf=` group. It also waits for the units that it
/// would pull in, as systemd would otherwise cancel their stop and run them under their old
/// definition.
pub(super) fn hold_back_starts(actions: &mut Actions, desired: &DesiredUnits, host: &HostState) {
    if !actions.values().any(|action| *action == Action::Take(Step::Start)) {
        return;
    }
    let mut changing = Vec::new();
    let mut still_running = Vec::new();
    for (name, action) in actions.iter() {
        let is_untouched =
            action.is_preparing() || matches!(action, Action::WaitForPreparationOf(_));
        if is_untouched && host.is_up(name) {
            still_running.push(name.clone());
        } else if !matches!(action, Action::Take(Step::Start | Step::Acknowledge)) {
            changing.push(name.clone());
        }
    }

    hold_starts_behind(&changing, |_| true, actions, desired, host);
    // A unit that has already run here may come back beside an old version that still runs. A new
    // one waits, because it may count on the new versions that it came with.
    let is_first_start = |name: &UnitName| {
        host.installed.get(name).is_none_or(|unit| unit.checkpoint.request == Nonce::NONE)
    };
    hold_starts_behind(&still_running, is_first_start, actions, desired, host);
}

/// Holds back each start that `applies_to` accepts, and that needs one of `awaited`.
fn hold_starts_behind(
    awaited: &[UnitName],
    applies_to: impl Fn(&UnitName) -> bool,
    actions: &mut Actions,
    desired: &DesiredUnits,
    host: &HostState,
) {
    if awaited.is_empty() {
        return;
    }
    let blocked_starts = StartTies::new(desired).search(awaited, desired, host);
    for (name, action) in actions {
        if *action == Action::Take(Step::Start)
            && applies_to(name)
            && let Some(cause) = blocked_starts.cause_for(name)
        {
            *action = Action::WaitForDependency(cause.clone());
        }
    }
}

fn units_where(actions: &Actions, is_match: impl Fn(&Action) -> bool) -> Vec<UnitName> {
    let matching = actions.iter().filter(|(_, action)| is_match(action));
    matching.map(|(name, _)| name.clone()).collect()
}

/// Edges from each installed unit to the units that cannot be restarted without stopping it.
pub(super) fn stop_ties(host: &HostState) -> Graph {
    let mut ties = Graph::default();
    for (name, unit) in host.installed.iter() {
        for dependency in unit.spec.stops_with() {
            ties.add_edge(name, &dependency);
        }
        // `RequiredBy=` is the other unit's `Requires=`.
        for (dependent, folder) in &unit.spec.install.dependents {
            if *folder == "requires" {
                ties.add_edge(dependent, name);
            }
        }
        // A socket cannot start while its service runs, so the agent stops the service for it.
        if names::is_socket(name) {
            for service in unit.spec.triggers() {
                ties.add_edge(&service, name);
            }
        }
    }
    ties
}

/// Edges from each unit to the wanted units whose start waits for it.
struct StartTies {
    /// The ties of `MachineOf=`, along which a start waits for a file.
    group: Graph,
    /// The ties of `Requires=`, `Wants=` and the like.
    pulled_in: Graph,
}

/// The starts that must wait.
struct BlockedStarts {
    by_group: Reached,
    by_pulled_in: Reached,
}

impl StartTies {
    fn new(desired: &DesiredUnits) -> Self {
        let mut group = Graph::default();
        let mut pulled_in = Graph::default();
        for (name, unit) in &desired.wanted {
            for dependency in unit.spec.pulls_in() {
                pulled_in.add_edge(&dependency, name);
            }
            for target in unit.spec.machine_of() {
                group.add_edge(target, name);
                // A global waits for none of the units that follow it.
                if desired.wanted.get(target).is_some_and(|target| !target.spec.is_global()) {
                    group.add_edge(name, target);
                }
            }
        }
        Self { group, pulled_in }
    }

    /// Finds the starts that must wait while `awaited` are not in place.
    fn search(
        &mut self,
        awaited: &[UnitName],
        desired: &DesiredUnits,
        host: &HostState,
    ) -> BlockedStarts {
        let lacks_wanted_file = |name: &&UnitName| {
            let Some(wanted) = desired.wanted.get(*name) else { return false };
            // A unit at its gate may be waiting for the very start that would wait for its file.
            !host.discovery.closed_gates.contains_key(*name)
                && !host.installed.get(*name).is_some_and(|unit| unit.has_version_of(&wanted.spec))
        };
        BlockedStarts {
            by_group: self.group.search(awaited.iter().filter(lacks_wanted_file)),
            by_pulled_in: self.pulled_in.search(awaited),
        }
    }
}

impl BlockedStarts {
    /// The unit that this unit's start must wait for, if there is one.
    fn cause_for(&self, name: &UnitName) -> Option<&UnitName> {
        self.by_group.source_of(name).or_else(|| self.by_pulled_in.source_of(name))
    }
}
