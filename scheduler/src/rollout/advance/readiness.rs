//! How a unit or an instance is doing, from its placement and from what its machine reports.

use fleet_model::{
    Cluster, DesiredState, Location, Machine, MachineId, Phase, RefusalKind, SystemdState, Unit,
    UnitName, UnitStatus, VersionProgress, WaitReason,
};

/// Whether a unit is as it was asked to be, and if not, why. The order is from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Readiness {
    /// No machine has it, and none should.
    #[default]
    Absent,
    /// Its machine has the right version in the right state, and its health checks pass.
    Ready,
    /// It is a global that its machine does not admit.
    Refused,
    /// It is not known to be ready, though it may be serving.
    Pending,
    /// Placement has found no machine for it.
    Unplaced,
    /// Its record asks for less than the rollout does, as after `fleetctl stop`.
    Stopped,
    /// It runs, and its health check fails.
    Unhealthy,
    /// It has failed or exited, or cannot be installed or removed.
    Failed,
    /// It is a global whose machine is gone.
    Lost,
}

impl Readiness {
    /// Whether the unit cannot be counted on to serve.
    pub fn is_down(self) -> bool {
        self >= Self::Pending
    }

    /// Whether the unit is known not to serve.
    pub fn is_broken(self) -> bool {
        self > Self::Pending
    }
}

/// The readiness of a unit, or of an instance's units together, with the facts behind it.
#[derive(Clone, Default)]
pub(super) struct Condition {
    /// That of the unit that is worst off.
    pub readiness: Readiness,
    /// A sentence for the operator on the unit that is worst off.
    pub detail: String,
    /// The machine that has the units.
    pub machine: Option<MachineId>,
    /// When each running unit started. A change shows a restart that no report has caught.
    pub starts: Vec<u64>,
    /// Whether any of the units is meant to keep running, and so can show that it does.
    pub is_long_running: bool,
    /// The units that are in the middle of a run.
    pub running_jobs: Vec<UnitName>,
    /// Whether what has failed is a run that a timer, path or socket began, and no rollout asked for.
    pub is_failed_run: bool,
    /// Whether it is pending for something that may take any time: a download, or a job's run.
    pub has_no_deadline: bool,
    /// A sentence on the consumers that have not let go of a copy which is being stopped.
    pub unconfirmed: Option<String>,
}

impl Condition {
    pub fn new(readiness: Readiness, detail: String) -> Self {
        Self { readiness, detail, ..Self::default() }
    }

    /// The condition of two units together. An instance is as badly off as the worst of its units.
    pub fn merge(self, other: Self) -> Self {
        let starts = [&*self.starts, &other.starts].concat();
        let machine = self.machine.clone().or_else(|| other.machine.clone());
        let is_long_running = self.is_long_running || other.is_long_running;
        let running_jobs = [&*self.running_jobs, &other.running_jobs].concat();
        // A download is the more telling of two waits.
        let rank = |condition: &Self| (condition.readiness, condition.has_no_deadline);
        let unconfirmed = self.unconfirmed.clone().or_else(|| other.unconfirmed.clone());
        let worse = if rank(&other) > rank(&self) { other } else { self };
        Self { starts, machine, is_long_running, running_jobs, unconfirmed, ..worse }
    }

    /// The condition of a unit that is to be on one machine.
    pub fn of_regular(cluster: &Cluster, unit: &Unit) -> Self {
        let name = &unit.spec.name;
        let Some(placement) = cluster.placements.get(name) else {
            return Self::new(Readiness::Pending, format!("{name} has yet to be placed"));
        };
        let readiness = match &placement.location {
            Location::On(machine) => {
                let mut condition = Self::reported(cluster, unit, machine);
                if condition.readiness == Readiness::Refused {
                    // Placement will look for another machine.
                    condition.readiness = Readiness::Pending;
                }
                if unit.spec.is_job() {
                    return condition.with_runs(cluster, unit);
                }
                return condition;
            }
            // Placement has not seen the latest request yet.
            Location::Nowhere(_) if placement.request != unit.intent.request => Readiness::Pending,
            Location::Nowhere(WaitReason::NameTaken) => Readiness::Failed,
            Location::Nowhere(_) => Readiness::Unplaced,
        };
        Self::new(readiness, format!("{name} has no machine: {}", placement.reason))
    }

    /// The condition of a job, given that of its unit on its machine. A job with a schedule need only
    /// be ready to run, whereas one without must have succeeded.
    fn with_runs(self, cluster: &Cluster, unit: &Unit) -> Self {
        let name = &unit.spec.name;
        let job = cluster.job(name);
        let running = job.active.as_ref().filter(|run| run.started.is_some());
        let answer = self.machine.as_ref().and_then(|machine| cluster.answer(name, machine));
        let has_heard = answer.is_some_and(|status| status.request == unit.intent.request);
        let is_in_place = self.is_failed_run || (has_heard && job.running_on().is_some());

        let (readiness, detail) = match (job.version_progress(unit), &job.active) {
            (Some(VersionProgress::Failed(run)), _) => {
                (Readiness::Failed, format!("{name}: {run}"))
            }
            (Some(VersionProgress::UnderWay), Some(run))
                if running.is_some() || self.detail.is_empty() =>
            {
                (Readiness::Pending, format!("{name}: {run}"))
            }
            (Some(VersionProgress::UnderWay), _) => (Readiness::Pending, self.detail.clone()),
            _ if is_in_place => (Readiness::Ready, String::new()),
            (_, Some(run)) if running.is_some() => {
                (Readiness::Pending, format!("{name} is updated when its run {} ends", run.number))
            }
            _ => (self.readiness, self.detail.clone()),
        };
        // A run, or a pause before a retry, takes as long as it takes.
        let is_retrying =
            job.active.as_ref().is_some_and(|run| run.attempt > 1 && run.site.is_none());
        let has_no_deadline = self.has_no_deadline || running.is_some() || is_retrying;
        Self { readiness, detail, has_no_deadline, is_failed_run: false, ..self }
    }

    /// The condition of a global on one machine, which may or may not match it.
    pub fn of_global(cluster: &Cluster, unit: &Unit, machine: &Machine) -> Self {
        if machine.suits(&unit.spec).is_ok() {
            Self::reported(cluster, unit, &machine.id)
        } else {
            Self::leaving(cluster, &unit.spec.name, &machine.id)
        }
    }

    /// The condition of a unit that no machine is to have.
    pub fn of_removed(cluster: &Cluster, name: &UnitName) -> Self {
        let copies = cluster.reports.keys().map(|machine| Self::leaving(cluster, name, machine));
        let condition = copies.fold(Self::default(), Self::merge);
        if cluster.assignments.contains_key(name) {
            let detail = format!("{name} is being withdrawn");
            return condition.merge(Self::new(Readiness::Pending, detail));
        }
        condition
    }

    /// The condition of a unit on a machine that is not to have it.
    fn leaving(cluster: &Cluster, name: &UnitName, machine: &MachineId) -> Self {
        let report = cluster.report(name, machine);
        let Some(status) = report.filter(|status| status.installed.is_some()) else {
            return Self::default();
        };
        let readiness = if status.is_stuck() { Readiness::Failed } else { Readiness::Pending };
        let detail = format!("{name} is still on {}: {status}", machine.short());
        Self { unconfirmed: describe_unconfirmed(name, status), ..Self::new(readiness, detail) }
    }

    /// The condition of a unit on a machine that is to have it.
    fn reported(cluster: &Cluster, unit: &Unit, machine: &MachineId) -> Self {
        let name = &unit.spec.name;
        let short_id = machine.short();
        let is_launched = unit.intent.state == DesiredState::Launched;
        let mut condition = Self {
            machine: Some(machine.clone()),
            is_long_running: is_launched && !unit.spec.is_oneshot(),
            ..Self::default()
        };

        // A report on an earlier request says nothing of this one.
        let report = cluster.report(name, machine);
        let Some(status) = report.filter(|status| status.request == unit.intent.request) else {
            condition.readiness = Readiness::Pending;
            condition.detail = if cluster.is_held_back(name, machine) {
                format!("{name} is on {short_id}, and waits for a move to end")
            } else {
                format!("{name} is on {short_id}, which has not answered")
            };
            return condition;
        };

        condition.readiness = readiness_of(unit, status);
        if condition.readiness != Readiness::Ready {
            condition.detail = format!("{name} on {short_id} {}", describe(status));
        }
        // A unit that runs to completion may start any number of times.
        if !unit.spec.runs_to_completion()
            && let Some(started) = status.started
        {
            condition.starts = vec![started];
        }
        if status.is_running_job {
            condition.running_jobs = vec![name.clone()];
        }
        condition.is_failed_run = status.is_failed_run;
        condition.has_no_deadline = status.phase == Phase::Preparing;
        condition.unconfirmed = describe_unconfirmed(name, status);
        condition
    }
}

/// Interprets a machine's answer to the unit's latest request.
fn readiness_of(unit: &Unit, status: &UnitStatus) -> Readiness {
    let has_the_version =
        status.installed.as_ref().is_some_and(|(version, _)| *version == unit.spec.version());
    match status.phase {
        Phase::Finished if !unit.spec.runs_to_completion() => Readiness::Failed,
        _ if status.is_ready() && has_the_version => Readiness::Ready,
        Phase::Refused(RefusalKind::NameTaken) if unit.spec.placement.global => Readiness::Failed,
        Phase::Refused(_) => Readiness::Refused,
        Phase::Failed => Readiness::Failed,
        Phase::Unhealthy => Readiness::Unhealthy,
        _ => Readiness::Pending,
    }
}

fn describe_unconfirmed(name: &UnitName, status: &UnitStatus) -> Option<String> {
    let consumers = status.discovery().unconfirmed.as_ref()?;
    Some(format!(
        "{name} was stopped with no confirmation from {consumers}, which may still use it"
    ))
}

/// The end of a sentence whose subject is the unit.
fn describe(status: &UnitStatus) -> String {
    let words = match status.phase {
        Phase::Finished => "has exited".into(),
        Phase::Failed => format!("has {status}"),
        _ => format!("is {status}"),
    };
    match &status.installed {
        // systemd's state is that of the old version.
        Some(_) if status.phase == Phase::Preparing => words,
        Some((_, SystemdState { active, sub, .. })) => format!("{words} (systemd: {active}/{sub})"),
        None => words,
    }
}
