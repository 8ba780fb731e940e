//! The name under which systemd runs a unit, as opposed to the name that users give it.

use std::fmt;

use crate::name::UnitName;

/// A unit's name in systemd. Only [`UnitName::in_systemd`] makes one from a fleet name, so the
/// compiler finds any call to systemd that has skipped the translation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SystemdName(UnitName);

impl UnitName {
    /// The name that systemd knows this unit by. Every type of unit that fleetd takes is one of
    /// systemd's own, and keeps its name. A type that systemd generates a service from would be
    /// translated here.
    pub fn in_systemd(&self) -> SystemdName {
        SystemdName(self.clone())
    }
}

impl SystemdName {
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

/// Reads a name that systemd has given, as in a signal.
impl std::str::FromStr for SystemdName {
    type Err = <UnitName as std::str::FromStr>::Err;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        name.parse().map(Self)
    }
}

impl fmt::Display for SystemdName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
