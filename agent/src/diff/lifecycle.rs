//! One unit's next action, before its ties to other units are taken into account.

use std::collections::BTreeSet;
use std::time::Instant;

use fleet_model::{DesiredState, Nonce, Unit, UnitName, UnitSpec};

use super::action::{Action, Step};
use crate::manager::JobKind;
use crate::names;
use crate::state::{
    DesiredUnits, HostState, InstalledUnit, PreparationState, ReloadState, StartState,
};

/// What one diff knows when it decides on a unit.
pub(super) struct Lifecycle<'a> {
    pub desired: &'a DesiredUnits,
    pub host: &'a HostState,
    pub now: Instant,
    /// The recent batches of stops in which some unit is still stopping, each by its time.
    pub stopping_batches: BTreeSet<Instant>,
    /// The units that the fence has stopped since they were started.
    pub stopped_by_fence: BTreeSet<UnitName>,
}

impl Lifecycle<'_> {
    /// The next action of a wanted unit that is not installed. `conflict` is an outgoing unit that
    /// is in its way.
    pub fn introduce(&self, spec: &UnitSpec, conflict: Option<&UnitSpec>) -> Action {
        let action = match conflict {
            Some(other) => Action::WaitForConflict(other.name.clone()),
            None => Action::Take(Step::Install),
        };
        if spec.has_inputs() { self.once_prepared(&spec.name, action) } else { action }
    }

    /// The next action of an installed unit whose version must go. `successor` is what is wanted
    /// under its name, if anything is.
    pub fn retire(&self, unit: &InstalledUnit, successor: Option<&Unit>) -> Action {
        let action = self.tear_down(unit);
        let Some(successor) = successor else { return action };
        if self.can_switch(unit, successor) {
            return self.switch(unit);
        }
        let has_inputs = successor.spec.has_inputs();
        let needs_preparation = match action {
            Action::Take(Step::Stop) => {
                let is_launched = successor.intent.state == DesiredState::Launched;
                (is_launched || has_inputs) && stop_may_wait(unit, successor, self.host)
            }
            // A socket or timer can still start the old version, so it stays until the new one is
            // certain to be there.
            Action::Take(Step::Remove) => has_inputs && !self.host.is_locked_out(unit),
            _ => false,
        };
        if needs_preparation { self.once_prepared(&unit.spec.name, action) } else { action }
    }

    /// Whether the unit's process can go on as the successor, with new files.
    fn can_switch(&self, unit: &InstalledUnit, successor: &Unit) -> bool {
        successor.spec.can_reload_from(&unit.spec)
            && unit.observed.is_active()
            && unit.checkpoint.run == Some(successor.intent.run)
            && !self.host.is_locked_out(unit)
    }

    /// The result of an earlier reload must be in first, or it would pass for that of the next.
    fn switch(&self, unit: &InstalledUnit) -> Action {
        let is_reloading = unit.has_job(JobKind::Reload);
        let action = if is_reloading { Action::WaitForReload } else { Action::Take(Step::Switch) };
        self.once_prepared(&unit.spec.name, action)
    }

    /// `action` if the unit's wanted version is prepared, and otherwise what gets it prepared.
    fn once_prepared(&self, name: &UnitName, action: Action) -> Action {
        match self.host.preparations.get(name) {
            None => Action::Take(Step::Prepare),
            Some(PreparationState::Running(_)) => Action::WaitForPreparation,
            Some(PreparationState::Ready) => action,
        }
    }

    /// A file goes, or changes, only when the unit has stopped under it.
    fn tear_down(&self, unit: &InstalledUnit) -> Action {
        if unit.has_job(JobKind::Stop) {
            return Action::WaitForStop;
        }
        if unit.is_up() {
            return Action::Take(Step::Stop);
        }
        let is_batch_stopping =
            unit.stopped_at.is_some_and(|batch| self.stopping_batches.contains(&batch));
        if is_batch_stopping { Action::WaitForStop } else { Action::Take(Step::Remove) }
    }

    /// The next action, if any, of a unit whose installed version is the wanted one.
    pub fn converge(&self, unit: &InstalledUnit, wanted: &Unit) -> Option<Action> {
        let checkpoint = &unit.checkpoint;
        let intent = &wanted.intent;
        let is_run_over = checkpoint.run.is_some_and(|run| run != intent.run);
        // A restart must not stop a unit that could not start again, but a stop waits for nothing.
        if unit.lacks_inputs && (!is_run_over || intent.state == DesiredState::Launched) {
            return Some(self.switch(unit));
        }
        if unit.spec.is_job() {
            return self.converge_job(unit, wanted);
        }
        if is_run_over {
            return Some(Action::Take(Step::Stop));
        }
        if needs_reload(unit, wanted) {
            return Some(if unit.is_busy() {
                Action::WaitForReload
            } else {
                Action::Take(Step::Reload)
            });
        }

        let is_new_request = checkpoint.request != intent.request;
        let was_served_by_fleet = checkpoint.run.is_none() && intent.request == Nonce::IMPORTED;
        if intent.state != DesiredState::Launched || was_served_by_fleet {
            return is_new_request.then_some(Action::Take(Step::Acknowledge));
        }

        if !is_new_request && !self.is_start_owed(unit) {
            // After the stop, the unit is owed a start.
            return unit.health_restarts.is_due(self.now).then_some(Action::Take(Step::Stop));
        }
        if unit.is_stopping() {
            return Some(Action::WaitForStop);
        }
        if unit.observed.is_active() || self.has_done_its_work(unit, wanted) {
            return Some(Action::Take(Step::Acknowledge));
        }
        Some(Action::Take(Step::Start))
    }

    /// A job is started once for each run that the leader gives it, and for no other reason.
    fn converge_job(&self, unit: &InstalledUnit, wanted: &Unit) -> Option<Action> {
        let name = &unit.spec.name;
        let intent = &wanted.intent;
        if unit.checkpoint.run != Some(intent.run) {
            let was_started_by_hand = unit.is_up() && self.host.open_run(name).is_none();
            return Some(if was_started_by_hand {
                Action::WaitAtGate(
                    "something on its machine has started it, which must end first".into(),
                )
            } else {
                Action::Take(Step::Stop)
            });
        }
        if unit.is_stopping() {
            return Some(Action::WaitForStop);
        }
        let is_due =
            intent.state == DesiredState::Launched && !self.host.has_begun_run(name, intent.run);
        is_due.then_some(Action::Take(Step::Start))
    }

    /// Whether a launched unit is due a start, although nobody has asked anew. The agent undoes
    /// only what it or its fence has done, and leaves other restarts to the unit's `Restart=`.
    fn is_start_owed(&self, unit: &InstalledUnit) -> bool {
        if self.stopped_by_fence.contains(&unit.spec.name) {
            return true;
        }
        match &unit.checkpoint.start {
            StartState::NotYet => true,
            StartState::StoppedWith(dependency, run) => self.is_back(dependency, *run),
            StartState::Started | StartState::Failed(_) => false,
        }
    }

    /// Whether the unit is a oneshot that has ended well, here or on another machine.
    fn has_done_its_work(&self, unit: &InstalledUnit, wanted: &Unit) -> bool {
        let has_run_here = unit.is_started() && unit.spec.runs_to_completion();
        let has_run = has_run_here || self.desired.stays_finished(wanted);
        has_run && !unit.observed.is_failed()
    }

    /// Whether a dependency that the agent stopped during `stopped_run` is in place again.
    fn is_back(&self, name: &UnitName, stopped_run: Option<Nonce>) -> bool {
        let Some(wanted) = self.desired.wanted.get(name) else { return false };
        let Some(unit) = self.host.installed.get(name) else { return false };
        if !unit.has_version_of(&wanted.spec) || unit.is_stopping() {
            return false;
        }
        // A unit that is only loaded is back once its new file is, unless a command has stopped it.
        let was_only_replaced =
            wanted.intent.state == DesiredState::Loaded && stopped_run == Some(wanted.intent.run);
        // A service that made way for its socket is better off without the socket than down.
        let is_failed_socket =
            matches!(unit.checkpoint.start, StartState::Failed(_)) && names::is_socket(name);
        unit.is_started() || was_only_replaced || is_failed_socket
    }
}

/// A reload that has failed is tried again for each new request.
fn needs_reload(unit: &InstalledUnit, wanted: &Unit) -> bool {
    let is_due = match unit.checkpoint.reload {
        ReloadState::Done => false,
        ReloadState::Due => true,
        ReloadState::Failed => unit.checkpoint.request != wanted.intent.request,
    };
    is_due && unit.observed.is_active()
}

/// Whether the stop of a running unit is only a means to replace or restart it, and so may be put
/// off. A stop that is an end in itself never waits for a preparation.
pub(super) fn stop_may_wait(unit: &InstalledUnit, wanted: &Unit, host: &HostState) -> bool {
    if !unit.is_up() || host.is_locked_out(unit) {
        return false;
    }
    if wanted.intent.state == DesiredState::Launched {
        return true;
    }
    // If the agent has launched the unit, the operator now wants it stopped. Otherwise something
    // on the host has started it, such as its socket, and will start the new version too.
    let was_launched = unit.checkpoint.start != StartState::NotYet;
    !was_launched && !unit.has_version_of(&wanted.spec)
}
