//! Feature levels: what a daemon understands, in a cluster that runs several releases at once.
//!
//! An older daemon drops stored fields that it does not know, and cannot read a unit that has a new
//! option. So each daemon declares its level. The cluster's level is the lowest among its control
//! hosts, and a feature is refused until that allows it. A machine whose own level is too low is
//! not given the units that need more.
//!
//! To add a feature, give it a variant of [`Feature`] with a level one above the last release's.
//! Raise [`FeatureLevel::CURRENT`] to that, if no unreleased feature has done so yet.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How much a daemon understands. Each level has the features of all below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FeatureLevel(u32);

impl FeatureLevel {
    /// The level of fleetd 2.0, which declares none.
    pub const FIRST: Self = Self(1);
    /// The level of this program.
    pub const CURRENT: Self = Self(2);

    /// Reads a stored level. A record that has none holds zero.
    pub fn from_stored(number: u32) -> Self {
        Self(number).max(Self::FIRST)
    }

    /// The level as it is stored.
    pub fn number(self) -> u32 {
        self.0
    }

    /// Whether it is this program's own level.
    pub fn is_current(&self) -> bool {
        *self == Self::CURRENT
    }

    /// Whether a daemon at this level understands the feature.
    pub fn allows(self, feature: Feature) -> bool {
        self >= feature.level()
    }
}

impl Default for FeatureLevel {
    fn default() -> Self {
        Self::CURRENT
    }
}

impl fmt::Display for FeatureLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Something that not every release understands. They are listed from oldest to newest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    /// A unit file that fleetd 2.0 would read differently from systemd.
    SystemdReading,
    /// The option `Stateful=`.
    Stateful,
    /// The option `Overlap=`.
    Overlap,
    /// The option `Confine=`, and the credentials of deployers.
    Confine,
    /// The replacement of the certificate authority.
    Rotation,
    /// Secrets, and the options that give a unit files, artifacts and secrets.
    Inputs,
    /// The options for ports and services, and the records of endpoints.
    Services,
    /// The key `surge` of an update policy.
    Surge,
    Priority,
    OnUnhealthy,
    MoveAfter,
    /// The options for jobs, and the records of their runs.
    Jobs,
    /// Quadlet files, and the records that pin their images.
    Containers,
    /// The message that a rollout records.
    Messages,
}

impl Feature {
    /// The first level that has the feature.
    pub fn level(self) -> FeatureLevel {
        match self {
            Self::SystemdReading
            | Self::Stateful
            | Self::Overlap
            | Self::Confine
            | Self::Rotation
            | Self::Inputs
            | Self::Services
            | Self::Surge
            | Self::Priority
            | Self::OnUnhealthy
            | Self::MoveAfter
            | Self::Jobs
            | Self::Containers
            | Self::Messages => FeatureLevel(2),
        }
    }
}

impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SystemdReading => "syntax that fleetd 2.0 reads differently from systemd",
            Self::Stateful => "Stateful=",
            Self::Overlap => "Overlap=",
            Self::Confine => "Confine=",
            Self::Rotation => "`fleetctl rotate ca`",
            Self::Inputs => "files, artifacts or secrets",
            Self::Services => "ports and services",
            Self::Surge => "`surge`",
            Self::Priority => "Priority=",
            Self::OnUnhealthy => "OnUnhealthy=",
            Self::MoveAfter => "MoveAfter=",
            Self::Jobs => "jobs",
            Self::Containers => "Quadlet files",
            Self::Messages => "--message",
        })
    }
}
