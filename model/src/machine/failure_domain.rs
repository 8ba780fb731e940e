//! Failure domains: the sets of machines that may fail at once.

use std::fmt;
use std::str::FromStr;

use super::live::Machine;
use super::metadata::check_key;
use crate::name::InvalidName;

/// How machines are grouped into failure domains.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FailureDomain {
    /// Each machine fails alone.
    Machine,
    /// All the machines that have one value of this metadata key fail together.
    Metadata(String),
}

impl FailureDomain {
    /// Fails for a key that no machine has, because that is surely a typo.
    pub fn check_against<'a>(
        &self,
        machines: impl IntoIterator<Item = &'a Machine>,
    ) -> Result<(), InvalidName> {
        let Self::Metadata(key) = self else { return Ok(()) };
        if machines.into_iter().any(|machine| machine.metadata.contains_key(key)) {
            return Ok(());
        }
        let reason = "no machine has it; see `fleetctl list-machines`";
        Err(InvalidName::new("metadata key", key, reason))
    }
}

impl FromStr for FailureDomain {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        if text == "machine" {
            return Ok(Self::Machine);
        }
        check_key(text)?;
        Ok(Self::Metadata(text.to_owned()))
    }
}

impl fmt::Display for FailureDomain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Machine => "machine",
            Self::Metadata(key) => key,
        })
    }
}
