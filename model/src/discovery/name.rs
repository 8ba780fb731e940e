//! The name of a service, and of whatever a unit can wait for.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::name::{InvalidName, UnitName};

/// Units find services under this domain.
pub const SERVICE_DOMAIN: &str = "fleet.internal";
const MAX_LABEL_BYTES: usize = 63;

/// A set of units that offer the same thing. It is one label of a host name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ServiceName(String);

/// Whether the text can stand between two dots of a host name.
pub fn is_host_label(text: &str) -> bool {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    is_plain && (1..=MAX_LABEL_BYTES).contains(&text.len())
}

impl ServiceName {
    /// A value that sorts before every real name, at which a search can begin.
    pub fn lowest() -> Self {
        Self(String::new())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ServiceName {
    type Err = InvalidName;

    fn from_str(name: &str) -> Result<Self, InvalidName> {
        if is_host_label(name) {
            return Ok(Self(name.into()));
        }
        let reason = format!("use up to {MAX_LABEL_BYTES} letters, digits, - and _");
        Err(InvalidName::new("service name", name, reason))
    }
}

impl TryFrom<String> for ServiceName {
    type Error = InvalidName;

    fn try_from(name: String) -> Result<Self, InvalidName> {
        name.parse()
    }
}

impl fmt::Display for ServiceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What `WaitFor=` names. A unit's name has a dot, and a service's has none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ServiceOrUnit {
    Service(ServiceName),
    Unit(UnitName),
}

impl FromStr for ServiceOrUnit {
    type Err = InvalidName;

    fn from_str(name: &str) -> Result<Self, InvalidName> {
        if name.contains('.') {
            name.parse().map(Self::Unit)
        } else {
            name.parse().map(Self::Service)
        }
    }
}

impl fmt::Display for ServiceOrUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service(name) => name.fmt(f),
            Self::Unit(name) => name.fmt(f),
        }
    }
}
