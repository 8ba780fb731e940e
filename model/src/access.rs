//! Who may do what: the credentials of people and programs, and the enrolment of machines.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use crate::{FeatureLevel, InvalidName, MachineId};

const MAX_NAME_CHARS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Admin,
    ReadOnly,
    /// These two only enrol machines.
    JoinWorker,
    JoinControl,
}

impl Role {
    pub fn is_for_joining(self) -> bool {
        matches!(self, Self::JoinWorker | Self::JoinControl)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Admin => "admin",
            Self::ReadOnly => "read-only",
            Self::JoinWorker => "join-worker",
            Self::JoinControl => "join-control",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CredentialName(String);

impl FromStr for CredentialName {
    type Err = InvalidName;

    fn from_str(name: &str) -> Result<Self, InvalidName> {
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c));
        if !plain || !(1..=MAX_NAME_CHARS).contains(&name.len()) {
            return Err(InvalidName::new(
                "name for a credential",
                name,
                format!("use 1 to {MAX_NAME_CHARS} letters, digits and - _ . @"),
            ));
        }
        Ok(Self(name.into()))
    }
}

impl fmt::Display for CredentialName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Times are in seconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credential {
    pub role: Role,
    /// SHA-256 of the token, which is stored nowhere.
    pub hash: Vec<u8>,
    pub created: u64,
    pub expires: Option<u64>,
    /// It came from a backup and may have been revoked since, so it waits for an admin to confirm it.
    pub is_disabled: bool,
}

impl Credential {
    pub fn has_expired(&self, now: u64) -> bool {
        self.expires.is_some_and(|expires| now >= expires)
    }
}

/// A machine that has joined. Whoever has its key gets a new certificate for the asking.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Enrolment {
    pub is_control: bool,
    pub public_key: Vec<u8>,
    pub address: IpAddr,
    pub hostname: String,
    /// When its latest certificate does, in seconds since 1970.
    pub expires: u64,
    /// When it first joined, in seconds since 1970. The registry sets it.
    pub joined: u64,
    /// The level of its daemon when it was last seen. Unlike a presence, this outlasts downtime.
    pub feature_level: FeatureLevel,
}

impl MachineId {
    /// The name in its certificate, which is its user in etcd.
    pub fn account(&self) -> String {
        format!("machine-{self}")
    }
}
