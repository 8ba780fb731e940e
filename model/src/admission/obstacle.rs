//! The reasons for which a machine does not admit a unit, and how they are worded.

use std::fmt;

use crate::feature_level::Feature;
use crate::machine::id::MachineId;
use crate::machine::selector::MachineSelector;
use crate::name::UnitName;
use crate::quadlet::podman::PodmanVersion;
use crate::resources::resource::Resource;

/// What keeps a unit off a machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// `MachineID=` names this other machine.
    OtherMachine(MachineId),
    /// The machine's value for `key` is `actual`, which does not meet `MachineMetadata=`. `wanted`
    /// is the terms as they would be written.
    Metadata { wanted: String, key: String, actual: Option<String> },
    /// `Confine=` keeps the unit to these machines.
    Confined(MachineSelector),
    /// The unit conflicts with `other`, which the machine has admitted. If both have one fixed port,
    /// that is given.
    Conflict { other: UnitName, port: Option<u16> },
    /// What the unit reserves does not fit.
    NoRoom(Shortage),
    /// The unit is a global, and the machine is drained.
    Drained,
    /// The machine's daemon is too old to read the unit.
    LacksFeature(Feature),
    /// The unit is a Quadlet file, and the machine's Podman is too old or missing.
    NeedsPodman { oldest: PodmanVersion, found: Option<PodmanVersion> },
}

/// A resource of which a machine has less free than a unit needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortage {
    pub resource: Resource,
    pub needed: u64,
    pub free: u64,
    /// This is what the machine has in all.
    pub offered: u64,
}

impl Shortage {
    /// Whether the machine would do if it were empty.
    pub fn is_for_now(&self) -> bool {
        self.needed <= self.offered
    }
}

/// The text leaves out what is free, so that a stored reason does not change with every unit.
impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resource, needed, offered, .. } = self;
        write!(f, "Resources needs {resource}={}, but ", resource.format(*needed))?;
        if *offered == 0 {
            write!(f, "the machine has no {resource}")
        } else if self.is_for_now() {
            f.write_str("too little is free")
        } else {
            write!(f, "the machine has {} in all", resource.format(*offered))
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherMachine(id) => write!(f, "MachineID={id} does not name the machine"),
            Self::Metadata { key, wanted, actual } => {
                write!(f, "MachineMetadata needs {wanted}, but the machine has ")?;
                match actual {
                    Some(value) => write!(f, "{key}={value}"),
                    None => write!(f, "no {key}"),
                }
            }
            Self::Confined(machines) => {
                write!(f, "it is confined to workers that an admin has given {machines}")
            }
            Self::Conflict { other, port: None } => write!(f, "Conflicts with {other}"),
            Self::Conflict { other, port: Some(port) } => {
                write!(f, "port {port} is taken by {other}")
            }
            Self::NoRoom(shortage) => shortage.fmt(f),
            Self::LacksFeature(feature) => {
                write!(f, "the machine's fleetd is too old for {feature}; upgrade it")
            }
            Self::NeedsPodman { oldest, found: Some(found) } => {
                write!(f, "it needs Podman {oldest} or later, but the machine has {found}")
            }
            Self::NeedsPodman { oldest, found: None } => write!(
                f,
                "the machine has no Quadlet; install Podman {oldest} or later, and reload fleet"
            ),
            Self::Drained => f.write_str("the machine is drained"),
        }
    }
}
