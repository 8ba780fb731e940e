//! The options that say where a unit may run.
//!
//! The scheduler and admission act on them. The agent meets them through admission.

use std::collections::{BTreeMap, BTreeSet};

use super::comparison::Comparison;
use super::confinement::Confinement;
use super::glob::Glob;
use super::job::JobOptions;
use crate::feature_level::Feature;
use crate::machine::id::MachineId;
use crate::name::UnitName;
use crate::quadlet::podman::PodmanVersion;
use crate::resources::amounts::Resources;

/// A unit's scheduling constraints, with their specifiers expanded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PlacementOptions {
    /// `MachineID=` pins the unit to one machine, by its whole ID or its short one.
    pub machine_id: Option<MachineId>,
    /// `MachineOf=` names the units that must be on the same machine.
    pub machine_of: BTreeSet<UnitName>,
    /// These are the `key=value` terms of `MachineMetadata=`. Every key must have one of its
    /// values.
    pub metadata: BTreeMap<String, BTreeSet<String>>,
    /// These are its terms with any other operator. Each must hold.
    pub comparisons: BTreeSet<Comparison>,
    /// `Conflicts=` matches the units that may not be on the same machine.
    pub(crate) conflicts: Vec<Glob>,
    /// `Replaces=` matches the units that are moved away to make way for this one.
    pub(crate) replaces: Vec<Glob>,
    /// These are the numbers that `Port=` gives. No two units on a machine have the same one.
    pub fixed_ports: BTreeSet<u16>,
    /// `Global=` runs the unit on every machine that admits it.
    pub global: bool,
    /// `Yield=` lets regular units displace a global.
    pub yields: bool,
    /// `OnMachineLoss=` says what happens when the unit's machine is lost.
    pub on_loss: OnMachineLoss,
    /// `Resources=` is what the unit reserves on its machine.
    pub resources: Resources,
    /// `Spread=` names the metadata keys over whose values a template's instances are spread.
    pub spread: BTreeSet<String>,
    /// `Priority=` orders the units that wait for room. The higher goes first.
    pub priority: i32,
    /// The unit keeps data on its machine, and so stays there once it has run. This comes from
    /// `Stateful=`, or else from `StateDirectory=`.
    pub stateful: bool,
    /// `Overlap=`, if it is given, says whether a move may run two copies for a while.
    pub(crate) overlap: Option<bool>,
    /// `Confine=` keeps a team's unit to the team's machines. Few units have it, so it is boxed.
    pub confinement: Option<Box<Confinement>>,
    /// Few units are jobs, so these are boxed.
    pub job: Option<Box<JobOptions>>,
    /// This is the newest feature that the unit uses. Only a machine that has it gets the unit.
    pub newest_feature: Option<Feature>,
    /// A Quadlet file needs this version of Podman, or a later one.
    pub oldest_podman: Option<PodmanVersion>,
}

impl PlacementOptions {
    /// Whether an edit from `other` to this leaves the unit's claim to its machine as it was.
    ///
    /// An edit that does not makes the unit a newcomer: a global loses its rank, and a regular unit
    /// must fit again. So a field that says nothing of where the unit may be is made equal first.
    pub fn has_same_constraints(&self, other: &Self) -> bool {
        let comparable = || Self {
            newest_feature: other.newest_feature,
            priority: other.priority,
            job: other.job.clone(),
            ..self.clone()
        };
        self == other || comparable() == *other
    }
}

/// What happens to a unit when its machine is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnMachineLoss {
    /// It starts elsewhere. A machine that is only cut off keeps its copy meanwhile.
    #[default]
    Reschedule,
    /// It starts elsewhere, but never has two copies.
    Fence,
    /// It stays with the machine.
    Wait,
}
