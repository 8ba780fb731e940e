//! A unit file read under a name: what it means to the scheduler and the agent.
//!
//! Its relations to other units in systemd, such as `Requires=`, are in `dependencies.rs`.

use std::sync::Arc;

use super::install::Install;
use super::version::Version;
use crate::name::UnitName;
use crate::options::glob::Glob;
use crate::options::job::JobOptions;
use crate::options::placement::{OnMachineLoss, PlacementOptions};
use crate::options::reader::FleetOptions;
use crate::options::runtime::{DiscoveryOptions, RuntimeOptions};
use crate::problem::Problem;
use crate::text::words::parse_boolean;
use crate::unit_file::file::UnitFile;

/// A unit's name and file, with the options that fleetd acts on already parsed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnitSpec {
    pub name: UnitName,
    /// The instances of a template share one file.
    pub file: Arc<UnitFile>,

    /// These are most of a spec's size, so units whose options are equal may share them.
    pub placement: Arc<PlacementOptions>,
    pub runtime: RuntimeOptions,
    pub install: Install,
}

impl UnitSpec {
    /// Fails with the first option that cannot be honoured. New text goes through
    /// [`check`](crate::check), which is stricter; stored text must always get through here.
    pub fn new(name: UnitName, file: Arc<UnitFile>) -> Result<Self, Problem> {
        let mut problems = Vec::new();
        let spec = Self::read(name, file, &mut problems);
        match problems.into_iter().find(Problem::is_error) {
            Some(error) => Err(error),
            None => Ok(spec),
        }
    }

    /// Reads a file that was found on a host. It may be running whatever its faults, so this keeps
    /// what can be read and never fails.
    pub fn best_effort(name: UnitName, text: &str) -> Self {
        let file = UnitFile::parse_installed(text).unwrap_or_default();
        Self::read(name, Arc::new(file), &mut Vec::new())
    }

    /// Reads what can be read, and adds what is wrong to `problems`.
    pub(crate) fn read(name: UnitName, file: Arc<UnitFile>, problems: &mut Vec<Problem>) -> Self {
        let instance = name.as_instance();
        let FleetOptions { placement, runtime } = FleetOptions::read(&instance, &file, problems);
        let install = Install::read(&instance, &file, problems);
        let placement = Arc::new(placement);
        Self { name, file, placement, runtime, install }
    }

    /// The identity of all that the unit is given.
    pub fn version(&self) -> Version {
        self.file.version()
    }

    /// What the unit offers to others, and what it needs of them.
    pub fn discovery(&self) -> &DiscoveryOptions {
        self.runtime.discovery.as_deref().unwrap_or(DiscoveryOptions::NONE)
    }

    /// Whether the unit has a `Conflicts=`, or a fixed port.
    pub fn has_conflicts(&self) -> bool {
        !self.placement.conflicts.is_empty() || !self.placement.fixed_ports.is_empty()
    }

    /// A fixed port that both units have.
    pub fn shared_port(&self, other: &UnitSpec) -> Option<u16> {
        self.placement.fixed_ports.intersection(&other.placement.fixed_ports).next().copied()
    }

    /// Whether the two may not share a machine. `Conflicts=` binds both ways, and never a unit
    /// against itself.
    pub fn conflicts_with(&self, other: &UnitSpec) -> bool {
        self.name != other.name
            && (self.names(&self.placement.conflicts, other)
                || other.names(&other.placement.conflicts, self)
                || self.shared_port(other).is_some())
    }

    /// Whether a pattern in its `Conflicts=` matches one of the two names and not the other.
    pub fn tells_apart(&self, one: &UnitName, other: &UnitName) -> bool {
        self.placement.conflicts.iter().any(|glob| glob.matches(one) != glob.matches(other))
    }

    /// Whether the two have the same patterns in `Conflicts=`.
    pub fn has_conflicts_of(&self, other: &UnitSpec) -> bool {
        self.placement.conflicts == other.placement.conflicts
    }

    /// Whether the unit has a `Replaces=`.
    pub fn has_replaces(&self) -> bool {
        !self.placement.replaces.is_empty()
    }

    /// Whether `other` must make way for this unit. Units that name each other cancel out.
    pub fn replaces(&self, other: &UnitSpec) -> bool {
        self.names(&self.placement.replaces, other) && !other.names(&other.placement.replaces, self)
    }

    /// Whether one of these patterns of the unit's applies to `other`. A confined unit has no say
    /// about units outside its stack, whatever their names.
    fn names(&self, patterns: &[Glob], other: &UnitSpec) -> bool {
        any_matches(patterns, &other.name) && self.reaches(other)
    }

    fn reaches(&self, other: &UnitSpec) -> bool {
        let Some(own) = &self.placement.confinement else { return true };
        other.placement.confinement.as_ref().is_some_and(|theirs| theirs.stack == own.stack)
    }

    /// Whether its `Conflicts=` or `Replaces=` matches `other`, and has no effect because of
    /// `Confine=`.
    pub fn names_in_vain(&self, other: &UnitSpec) -> bool {
        let PlacementOptions { conflicts, replaces, .. } = &*self.placement;
        let matches = any_matches(conflicts, &other.name) || any_matches(replaces, &other.name);
        matches && !self.reaches(other)
    }

    /// Whether the unit reserves any resource.
    pub fn reserves(&self) -> bool {
        !self.placement.resources.is_empty()
    }

    /// Whether the unit has `OnMachineLoss=wait`.
    pub fn waits_for_its_machine(&self) -> bool {
        self.placement.on_loss == OnMachineLoss::Wait
    }

    /// Whether the unit has `OnMachineLoss=fence`.
    pub fn is_fenced(&self) -> bool {
        self.placement.on_loss == OnMachineLoss::Fence
    }

    /// Whether the unit keeps data on its machine.
    pub fn is_stateful(&self) -> bool {
        self.placement.stateful
    }

    /// Whether a planned move may start the new copy while the old one runs. An instance has
    /// siblings that run beside it anyway, but any other unit may count on being the only one.
    pub fn may_overlap(&self) -> bool {
        if self.is_fenced() || self.is_job() {
            return false;
        }
        let is_instance = self.name.family().is_some();
        self.placement.overlap.unwrap_or(is_instance)
    }

    /// Whether systemd is told to leave some of the unit's processes running when it stops.
    pub fn spares_processes(&self) -> bool {
        let kill_mode = self.file.values("Service", "KillMode").last();
        matches!(kill_mode, Some("none" | "process"))
    }

    /// Whether it is a timer or a path. What those start is a job, which is expected to end.
    pub fn starts_jobs(&self) -> bool {
        matches!(self.name.unit_type(), "timer" | "path")
    }

    /// Whether it is a timer that makes up for a due time that it has missed.
    pub fn is_persistent_timer(&self) -> bool {
        self.name.unit_type() == "timer" && self.is_enabled("Timer", "Persistent")
    }

    /// Its options as a job, if it is one.
    pub fn job(&self) -> Option<&JobOptions> {
        self.placement.job.as_deref()
    }

    /// Whether the leader says when it runs, and records each run.
    pub fn is_job(&self) -> bool {
        self.job().is_some()
    }

    /// Whether it is a service with `Type=oneshot`. The agent gives every job that type.
    pub fn is_oneshot(&self) -> bool {
        self.is_job() || self.file.values("Service", "Type").last() == Some("oneshot")
    }

    /// Whether being inactive is this unit's normal state once it has done its work.
    pub fn runs_to_completion(&self) -> bool {
        self.is_oneshot() && !self.is_enabled("Service", "RemainAfterExit")
    }

    /// Whether its work is done once for the whole cluster, as a migration's is. A global oneshot,
    /// and one that stays active, prepare a host instead.
    pub fn runs_once(&self) -> bool {
        let is_scheduled = self.job().is_some_and(|job| job.schedule.is_some());
        self.runs_to_completion() && !self.placement.global && !is_scheduled
    }

    /// Whether systemd may skip a start and still call the job done.
    pub fn has_conditions(&self) -> bool {
        let is_condition = |name: &str| name.starts_with("Condition") || name == "ExecCondition";
        self.file.options().iter().any(|option| is_condition(&option.name))
    }

    /// Reads a boolean option that is off by default. systemd skips a value that it cannot read.
    pub(super) fn is_enabled(&self, section: &str, option: &str) -> bool {
        let valid_values = self.file.values(section, option).filter_map(parse_boolean);
        valid_values.last() == Some(true)
    }
}

fn any_matches(patterns: &[Glob], name: &UnitName) -> bool {
    patterns.iter().any(|pattern| pattern.matches(name))
}
