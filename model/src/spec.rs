//! A unit file read under a name: what it means to the engine and the agent.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::options::FleetOptions;
use crate::words::{parse_boolean, words};
use crate::{
    Install, Manifest, OnMachineLoss, PlacementOptions, Problem, RuntimeOptions, UnitFile,
    UnitName, Version,
};

pub(crate) const REQUIRING: [&str; 4] = ["Requires", "Requisite", "BindsTo", "BindTo"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnitSpec {
    pub name: UnitName,
    pub file: Arc<UnitFile>,
    /// What the unit is given besides its text.
    pub manifest: Manifest,
    pub placement: PlacementOptions,
    pub runtime: RuntimeOptions,
    pub install: Install,
}

impl UnitSpec {
    /// Fails with the first option that cannot be honoured. New text goes through
    /// [`check`](crate::check), which is stricter; stored text must always get through here.
    pub fn new(name: UnitName, file: Arc<UnitFile>) -> Result<Self, Problem> {
        let mut problems = Vec::new();
        let spec = Self::read(name, file, &mut problems);
        problems.into_iter().find(Problem::is_error).map_or(Ok(spec), Err)
    }

    /// For a file found on a host, which may be running whatever its faults.
    pub fn best_effort(name: UnitName, text: &str) -> Self {
        let file = UnitFile::parse_installed(text).unwrap_or_default();
        Self::read(name, Arc::new(file), &mut Vec::new())
    }

    pub(crate) fn read(name: UnitName, file: Arc<UnitFile>, problems: &mut Vec<Problem>) -> Self {
        let instance = name.as_instance();
        let FleetOptions { placement, runtime } = FleetOptions::read(&instance, &file, problems);
        let install = Install::read(&instance, &file, problems);
        Self { name, file, manifest: Manifest::default(), placement, runtime, install }
    }

    pub fn version(&self) -> Version {
        Version::of(self.file.hash(), &self.manifest)
    }

    /// `Conflicts=` binds both ways, and never a unit against itself.
    pub fn conflicts_with(&self, other: &UnitSpec) -> bool {
        let names = |a: &Self, b: &Self| a.placement.conflicts.iter().any(|g| g.matches(&b.name));
        self.name != other.name && (names(self, other) || names(other, self))
    }

    /// Whether its `Conflicts=` names one of the two and not the other.
    pub fn tells_apart(&self, one: &UnitName, other: &UnitName) -> bool {
        self.placement.conflicts.iter().any(|glob| glob.matches(one) != glob.matches(other))
    }

    pub fn has_conflicts(&self) -> bool {
        !self.placement.conflicts.is_empty()
    }

    /// Units that name each other cancel out.
    pub fn replaces(&self, other: &UnitSpec) -> bool {
        let names = |a: &Self, b: &Self| a.placement.replaces.iter().any(|g| g.matches(&b.name));
        names(self, other) && !names(other, self)
    }

    pub fn reserves(&self) -> bool {
        !self.placement.resources.is_empty()
    }

    pub fn waits_for_its_machine(&self) -> bool {
        self.placement.on_loss == OnMachineLoss::Wait
    }

    pub fn is_stateful(&self) -> bool {
        self.placement.stateful
    }

    /// Whether a planned move may start the new copy while the old one runs. An instance has
    /// siblings that run beside it anyway, but any other unit may count on being the only one.
    pub fn may_overlap(&self) -> bool {
        !self.is_fenced() && self.placement.overlap.unwrap_or(self.name.family().is_some())
    }

    pub fn is_fenced(&self) -> bool {
        self.placement.on_loss == OnMachineLoss::Fence
    }

    /// Whether systemd is told to leave some of the unit's processes running when it stops.
    pub fn spares_processes(&self) -> bool {
        matches!(self.file.values("Service", "KillMode").last(), Some("none" | "process"))
    }

    pub fn has_replaces(&self) -> bool {
        !self.placement.replaces.is_empty()
    }

    /// The units without which systemd refuses to start this one.
    pub fn requires(&self) -> BTreeSet<UnitName> {
        self.names_in("Unit", &REQUIRING)
    }

    /// The units whose stop makes systemd stop this one.
    pub fn stops_with(&self) -> BTreeSet<UnitName> {
        let mut names = &self.requires() | &self.names_in("Unit", &["PartOf"]);
        names.extend(self.names_in("Service", &["Slice"]));
        names
    }

    /// The units that starting this one makes systemd look for, or start.
    pub fn pulls_in(&self) -> BTreeSet<UnitName> {
        let mut names = self.requires();
        names.extend(self.names_in("Unit", &["Wants", "Upholds"]));
        names.extend(self.names_in("Service", &["Slice"]));
        names.extend(self.triggers());
        names
    }

    /// What a timer, path, socket or automount starts, unless that is a new instance each time.
    pub fn triggers(&self) -> BTreeSet<UnitName> {
        let (named, default_type) = match self.name.unit_type() {
            "timer" => (self.names_in("Timer", &["Unit"]), "service"),
            "path" => (self.names_in("Path", &["Unit"]), "service"),
            "socket" if self.connection_template().is_some() => return BTreeSet::new(),
            "socket" => (self.names_in("Socket", &["Service"]), "service"),
            "automount" => (BTreeSet::new(), "mount"),
            _ => return BTreeSet::new(),
        };
        let namesake = format!("{}.{default_type}", self.name.stem()).parse().ok();
        if named.is_empty() { namesake.into_iter().collect() } else { named }
    }

    /// For a socket with `Accept=yes`, the template that systemd starts for each connection.
    pub fn connection_template(&self) -> Option<UnitName> {
        if self.name.unit_type() != "socket" || !self.is_enabled("Socket", "Accept") {
            return None;
        }
        let prefix = self.name.stem().split('@').next()?;
        format!("{prefix}@.service").parse().ok()
    }

    /// Whether it is a timer or a path. What those start is a job, which is expected to end.
    pub fn starts_jobs(&self) -> bool {
        matches!(self.name.unit_type(), "timer" | "path")
    }

    /// Whether it is a timer that makes up for a due time that it has missed.
    pub fn is_persistent_timer(&self) -> bool {
        self.name.unit_type() == "timer" && self.is_enabled("Timer", "Persistent")
    }

    pub fn is_oneshot(&self) -> bool {
        self.file.values("Service", "Type").last() == Some("oneshot")
    }

    /// Whether being inactive is this unit's normal state once it has done its work.
    pub fn runs_to_completion(&self) -> bool {
        self.is_oneshot() && !self.is_enabled("Service", "RemainAfterExit")
    }

    /// Whether its work is done once for the whole cluster, as a migration's is. A global oneshot,
    /// and one that stays active, prepare a host instead.
    pub fn runs_once(&self) -> bool {
        self.runs_to_completion() && !self.placement.global
    }

    /// Reads a boolean option that is off by default. systemd skips a value that it cannot read.
    fn is_enabled(&self, section: &str, option: &str) -> bool {
        self.file.values(section, option).filter_map(parse_boolean).last() == Some(true)
    }

    /// Whether systemd may skip a start and still call the job done.
    pub fn has_conditions(&self) -> bool {
        let mut options = self.file.options().iter();
        options.any(|option| option.name.starts_with("Condition") || option.name == "ExecCondition")
    }

    /// A word that is no unit name, perhaps for a specifier of systemd's, is no unit of ours.
    fn names_in(&self, section: &str, options: &[&str]) -> BTreeSet<UnitName> {
        let values = options.iter().flat_map(|option| self.file.values(section, option));
        values.flat_map(|value| self.names_of(value)).collect()
    }

    pub(crate) fn names_of(&self, value: &str) -> Vec<UnitName> {
        let words = words(&self.name.as_instance().expand(value)).unwrap_or_default();
        words.iter().filter_map(|word| word.parse().ok()).collect()
    }
}
