//! The name under which systemd runs a unit, as opposed to the name that users give it.

use std::fmt;
use std::str::FromStr;

use crate::name::{InvalidName, UnitName};

/// A unit's name in systemd. Only [`UnitName::in_systemd`] makes one from a fleet name, so the
/// compiler finds any call to systemd that has skipped the translation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SystemdName(UnitName);

impl UnitName {
    /// Whether systemd runs the two under one name, so that a reference to one reaches the other.
    pub fn is_same_in_systemd(&self, other: &Self) -> bool {
        self == other || self.in_systemd() == other.in_systemd()
    }

    /// The name that systemd knows this unit by: `web.service` for `web.container`, and
    /// `shop-pod.service` for `shop.pod`. A unit of one of systemd's own types keeps its name.
    pub fn in_systemd(&self) -> SystemdName {
        SystemdName(self.after_generator())
    }
}

impl SystemdName {
    /// The name as it is sent to systemd.
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

/// Reads a name that systemd has given, as in a signal.
impl FromStr for SystemdName {
    type Err = InvalidName;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        name.parse().map(Self)
    }
}

impl fmt::Display for SystemdName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
