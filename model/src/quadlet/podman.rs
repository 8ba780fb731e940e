//! The version of Podman that a machine has.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A version of Podman, without any suffix such as `-dev`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PodmanVersion {
    major: u16,
    minor: u16,
    patch: u16,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a version of Podman, such as 5.4.2")]
pub struct InvalidPodmanVersion(String);

impl PodmanVersion {
    pub(super) const fn new(major: u16, minor: u16) -> Self {
        Self { major, minor, patch: 0 }
    }
}

impl FromStr for PodmanVersion {
    type Err = InvalidPodmanVersion;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text.split(['.', '-', '+']).take(3).map(str::parse);
        match numbers.collect::<Result<Vec<_>, _>>().as_deref() {
            Ok(&[major, minor, patch]) => Ok(Self { major, minor, patch }),
            _ => Err(InvalidPodmanVersion(text.to_owned())),
        }
    }
}

impl TryFrom<String> for PodmanVersion {
    type Error = InvalidPodmanVersion;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<PodmanVersion> for String {
    fn from(version: PodmanVersion) -> Self {
        version.to_string()
    }
}

impl fmt::Display for PodmanVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}
