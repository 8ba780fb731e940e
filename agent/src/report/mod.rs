//! What the machine says of each unit. Like the diff, this is a pure function.

mod discovery;
mod job;
mod phase;
mod unobserved;

use std::collections::BTreeSet;
use std::time::Instant;

use fleet_link::Reports;
use fleet_model::{
    DesiredState, FinishedRun, History, Nonce, Phase, RefusalKind, Unit, UnitName, UnitSpec,
    UnitStatus,
};

use crate::diff::{Action, Actions};
use crate::names;
use crate::state::{DesiredUnits, HostState, InstalledUnit, MoveVerdict, PreparationState};
use phase::{ConvergedUnit, Verdict};
pub(crate) use unobserved::report_unobserved;

/// The status of every unit that is installed or assigned. The caller adds the machine's condition.
pub(crate) fn report(
    desired: &DesiredUnits,
    host: &HostState,
    actions: &Actions,
    now: Instant,
) -> Reports {
    let assigned = desired.wanted.keys().chain(desired.refused.keys());
    let names: BTreeSet<_> = host.installed.keys().chain(assigned).collect();
    let triggers_by_target = host.triggers_by_target();
    let statuses = names.into_iter().map(|name| {
        let triggers = triggers_by_target.get(&name.in_systemd());
        let subject = Subject {
            name,
            wanted: desired.wanted.get(name),
            installed: host.installed.get(name),
            action: actions.get(name),
            triggers: triggers.map(Vec::as_slice).unwrap_or_default(),
        };
        (name.clone(), subject.status(desired, host, now))
    });

    let is_empty = host.installed.is_empty() && desired.wanted.is_empty();
    let restarted = host.installed.iter().filter(|(_, unit)| unit.restarts > 0);
    Reports {
        restarts: restarted.map(|(name, unit)| (name.clone(), unit.restarts)).collect(),
        units: statuses.collect(),
        vacated_for: desired.drained_by.filter(|_| is_empty),
        condition: None,
    }
}

/// The unit that a status is about.
struct Subject<'a> {
    name: &'a UnitName,
    wanted: Option<&'a Unit>,
    installed: Option<&'a InstalledUnit>,
    action: Option<&'a Action>,
    /// The installed sockets, timers and paths that start the unit.
    triggers: &'a [&'a UnitSpec],
}

impl Subject<'_> {
    fn status(&self, desired: &DesiredUnits, host: &HostState, now: Instant) -> UnitStatus {
        let Verdict { phase, mut detail, is_failed_run } = self.verdict(desired, host, now);
        let discovery = discovery::report_discovery(self.wanted, self.installed, host, now);
        if matches!(phase, Phase::Running | Phase::Stopping)
            && let Some(remark) = discovery.as_ref().and_then(discovery::remark)
        {
            detail = remark;
        }
        let move_request = match self.move_verdict(desired, now) {
            MoveVerdict::Stays => None,
            MoveVerdict::Leaves(reason) => Some(reason),
            MoveVerdict::IsLeft => {
                let machines = History::MAX_MACHINES_TRIED;
                detail += &format!("; it has failed on {machines} machines, so it is left here");
                detail = detail.trim_start_matches("; ").to_owned();
                None
            }
        };
        let installed =
            self.installed.map(|unit| (unit.spec.version(), unit.observed.state.clone()));
        UnitStatus {
            request: self.answered_request(desired),
            phase,
            detail,
            installed,
            started: self.restart_marker(phase),
            last_trigger: self.installed.and_then(|unit| unit.last_trigger),
            finished: self.finished_run(phase),
            is_running_job: self.is_running_job(),
            is_failed_run,
            discovery: discovery.map(Box::new),
            job: job::report_job(self.name, self.wanted, self.installed, host).map(Box::new),
            move_request,
        }
    }

    fn verdict(&self, desired: &DesiredUnits, host: &HostState, now: Instant) -> Verdict {
        let request = self.wanted.map(|wanted| wanted.intent.request);
        if let Some(failure) = host.step_failure(self.name, request) {
            return Verdict::because(failure.phase, &failure.detail);
        }
        // A refusal lets the engine start the unit elsewhere, so it waits until the unit has gone.
        if self.installed.is_none()
            && let Some(refusal) = desired.refused.get(self.name)
        {
            return Verdict::because(Phase::Refused(RefusalKind::NotAdmitted), &refusal.reason);
        }
        if self.action == Some(&Action::WaitForPreparation)
            && let Some(PreparationState::Running(activity)) = host.preparations.get(self.name)
        {
            return Verdict::because(Phase::Preparing, activity);
        }
        if let Some(action) = self.action {
            return Verdict::during(action);
        }
        if let (Some(wanted), Some(unit)) = (self.wanted, self.installed) {
            if unit.spec.is_job() {
                return job::verdict(wanted, unit, host);
            }
            return ConvergedUnit { wanted, unit, triggers: self.triggers, desired, now }.verdict();
        }
        self.why_left_alone(desired)
    }

    /// Only a unit that has been started as it is wanted can be said to keep failing.
    fn move_verdict(&self, desired: &DesiredUnits, now: Instant) -> MoveVerdict {
        let (Some(wanted), Some(unit)) = (self.wanted, self.installed) else {
            return MoveVerdict::Stays;
        };
        let is_as_wanted = wanted.intent.state == DesiredState::Launched
            && unit.checkpoint.request == wanted.intent.request
            && unit.has_version_of(&wanted.spec);
        match unit.spec.runtime.move_after.filter(|_| is_as_wanted) {
            Some(limit) => unit.failures.verdict(limit, desired.history(self.name), now),
            None => MoveVerdict::Stays,
        }
    }

    fn why_left_alone(&self, desired: &DesiredUnits) -> Verdict {
        if desired.is_unknown {
            Verdict::because(Phase::Waiting, "its machine takes no orders, and leaves it as it is")
        } else if desired.strays.contains(self.name) {
            let detail = "it was found here but is not in the registry, so it is left alone";
            Verdict::because(Phase::Failed, detail)
        } else {
            Verdict::because(Phase::Waiting, "its record in the registry cannot be read")
        }
    }

    /// The request that the status answers.
    fn answered_request(&self, desired: &DesiredUnits) -> Nonce {
        if let Some(wanted) = self.wanted {
            return wanted.intent.request;
        }
        if let Some(refusal) = desired.refused.get(self.name) {
            return refusal.request;
        }
        match self.installed {
            Some(unit) if desired.is_unknown => unit.checkpoint.request,
            _ => Nonce::NONE,
        }
    }

    /// A value that changes when the unit restarts by itself. A service that is started on demand
    /// comes and goes, so for it only a crash counts.
    fn restart_marker(&self, phase: Phase) -> Option<u64> {
        let unit = self.installed?;
        if self.triggers.is_empty() {
            return unit.active_since.filter(|_| phase == Phase::Running);
        }
        let crashes = u64::from(unit.runs.crashes.count());
        (crashes > 0).then_some(crashes)
    }

    /// The run of a oneshot that has done its work. A version that a rollback has put back has not
    /// run, so the cluster keeps the last one that has.
    fn finished_run(&self, phase: Phase) -> Option<FinishedRun> {
        let wanted = self.wanted?;
        let has_run = phase == Phase::Finished && !wanted.intent.is_put_back;
        (has_run && wanted.spec.runs_once()).then(|| FinishedRun::of(wanted))
    }

    fn is_running_job(&self) -> bool {
        let Some(unit) = self.installed else { return false };
        // A unit with `RemainAfterExit=yes` stays active when its run is over.
        let is_at_work = unit.is_up() && unit.observed.state.sub != "exited";
        is_at_work && phase::is_job(unit, self.triggers) && names::is_service(self.name)
    }
}
