//! How an instance is doing, from what its machine reports.

use fleet_model::{
    Cluster, DesiredState, Location, Machine, MachineId, Phase, RefusalKind, SystemdState, Unit,
    UnitName, UnitStatus, WaitReason,
};

/// An instance is as badly off as the worst of its units, which is the greatest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    #[default]
    Absent,
    Ready,
    /// A global that its machine does not admit.
    Refused,
    /// Not known to be ready, though it may be serving.
    Pending,
    Unplaced,
    Stopped,
    Unhealthy,
    Failed,
    /// A global whose machine is gone.
    Lost,
}

#[derive(Clone, Default)]
pub(super) struct Condition {
    pub health: Health,
    /// A sentence on the unit that is worst off.
    pub detail: String,
    pub machine: Option<MachineId>,
    /// When each running unit started.
    pub starts: Vec<u64>,
    /// Whether any of its units is meant to keep running, and so can show that it does.
    pub is_long_running: bool,
    /// Its units that are in the middle of a run.
    pub running_jobs: Vec<UnitName>,
    /// What has failed is a run that a timer, path or socket began, and no rollout asked for.
    is_failed_run: bool,
}

impl Health {
    pub fn is_down(self) -> bool {
        self >= Self::Pending
    }

    pub fn is_broken(self) -> bool {
        self > Self::Pending
    }
}

impl Condition {
    pub fn new(health: Health, detail: String) -> Self {
        Self { health, detail, ..Self::default() }
    }

    pub fn and(self, other: Self) -> Self {
        let starts = [&*self.starts, &other.starts].concat();
        let machine = self.machine.clone().or_else(|| other.machine.clone());
        let is_long_running = self.is_long_running || other.is_long_running;
        let running_jobs = [&*self.running_jobs, &other.running_jobs].concat();
        let worse = if other.health > self.health { other } else { self };
        Self { starts, machine, is_long_running, running_jobs, ..worse }
    }

    /// Last night's failed backup says nothing of a rollout that leaves the backup's unit as it is.
    pub fn excusing_failed_run(self) -> Self {
        match self.is_failed_run {
            true => Self { health: Health::Ready, detail: String::new(), ..self },
            false => self,
        }
    }

    pub fn of_regular(cluster: &Cluster, unit: &Unit) -> Self {
        let name = &unit.spec.name;
        let Some(placement) = cluster.placements.get(name) else {
            return Self::new(Health::Pending, format!("{name} has yet to be placed"));
        };
        let health = match &placement.site {
            Location::On(machine) => {
                let mut condition = Self::reported(cluster, unit, machine);
                if condition.health == Health::Refused {
                    // The engine will look for another machine.
                    condition.health = Health::Pending;
                }
                return condition;
            }
            Location::Nowhere(_) if placement.request != unit.intent.request => Health::Pending,
            Location::Nowhere(WaitReason::NameTaken) => Health::Failed,
            Location::Nowhere(_) => Health::Unplaced,
        };
        Self::new(health, format!("{name} has no machine: {}", placement.reason))
    }

    pub fn of_global(cluster: &Cluster, unit: &Unit, machine: &Machine) -> Self {
        match machine.suits(&unit.spec) {
            Ok(()) => Self::reported(cluster, unit, &machine.id),
            Err(_) => Self::leaving(cluster, &unit.spec.name, &machine.id),
        }
    }

    /// Of a unit that no machine is to have.
    pub fn of_removed(cluster: &Cluster, name: &UnitName) -> Self {
        let remains = cluster.reports.keys().map(|machine| Self::leaving(cluster, name, machine));
        let withdrawal = cluster
            .assignments
            .contains_key(name)
            .then(|| Self::new(Health::Pending, format!("{name} is being withdrawn")));
        remains.chain(withdrawal).fold(Self::default(), Self::and)
    }

    fn leaving(cluster: &Cluster, name: &UnitName, machine: &MachineId) -> Self {
        match cluster.report(name, machine).filter(|status| status.installed.is_some()) {
            None => Self::default(),
            Some(status) => {
                let health = if status.is_stuck() { Health::Failed } else { Health::Pending };
                Self::new(health, format!("{name} is still on {}: {status}", machine.short()))
            }
        }
    }

    fn reported(cluster: &Cluster, unit: &Unit, machine: &MachineId) -> Self {
        let (name, at) = (&unit.spec.name, machine.short());
        let answer =
            cluster.report(name, machine).filter(|status| status.request == unit.intent.request);
        let (health, detail) = match answer {
            None if cluster.is_held_back(name, machine) => {
                (Health::Pending, format!("{name} is on {at}, and waits for a move to end"))
            }
            None => (Health::Pending, format!("{name} is on {at}, which has not answered")),
            Some(status) => match judge(unit, status) {
                Health::Ready => (Health::Ready, String::new()),
                health => (health, format!("{name} on {at} {}", describe(status))),
            },
        };
        let starts =
            answer.filter(|_| !unit.spec.runs_to_completion()).and_then(|status| status.started);
        let is_launched = unit.intent.state == DesiredState::Launched;
        let is_failed_run = answer.is_some_and(|status| status.is_failed_run);
        let is_running_job = answer.is_some_and(|status| status.is_running_job);
        Self {
            health,
            detail,
            machine: Some(machine.clone()),
            starts: starts.into_iter().collect(),
            is_long_running: is_launched && !unit.spec.is_oneshot(),
            running_jobs: Vec::from_iter(is_running_job.then(|| name.clone())),
            is_failed_run,
        }
    }
}

fn judge(unit: &Unit, status: &UnitStatus) -> Health {
    let has_the_text =
        status.installed.as_ref().is_some_and(|(hash, _)| *hash == unit.spec.version());
    match status.phase {
        Phase::Finished if !unit.spec.runs_to_completion() => Health::Failed,
        _ if status.is_ready() && has_the_text => Health::Ready,
        Phase::Refused(RefusalKind::NameTaken) if unit.spec.placement.global => Health::Failed,
        Phase::Refused(_) => Health::Refused,
        Phase::Failed => Health::Failed,
        Phase::Unhealthy => Health::Unhealthy,
        _ => Health::Pending,
    }
}

fn describe(status: &UnitStatus) -> String {
    let words = match status.phase {
        Phase::Finished => "has exited".into(),
        Phase::Failed => format!("has {status}"),
        _ => format!("is {status}"),
    };
    match &status.installed {
        Some((_, SystemdState { active, sub, .. })) => format!("{words} (systemd: {active}/{sub})"),
        None => words,
    }
}
