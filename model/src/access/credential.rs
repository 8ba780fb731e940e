//! The tokens of people and programs, and the roles that they grant.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use super::rights::{Grant, Rights, Team};
use crate::machine::metadata::Metadata;
use crate::name::InvalidName;

const MAX_NAME_CHARS: usize = 64;

/// What the holder of a token may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It may do anything.
    Admin,
    /// It may look, and change nothing.
    ReadOnly,
    /// It may look, and roll out the stacks of its team.
    Deployer,
    /// It may only enrol workers.
    JoinWorker,
    /// It may only enrol control hosts.
    JoinControl,
}

impl Role {
    /// Whether the role only enrols machines.
    pub fn is_for_joining(self) -> bool {
        matches!(self, Self::JoinWorker | Self::JoinControl)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Admin => "admin",
            Self::ReadOnly => "read-only",
            Self::Deployer => "deployer",
            Self::JoinWorker => "join-worker",
            Self::JoinControl => "join-control",
        })
    }
}

/// The name under which operators list and revoke a credential.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CredentialName(String);

impl FromStr for CredentialName {
    type Err = InvalidName;

    fn from_str(name: &str) -> Result<Self, InvalidName> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c));
        if !is_plain || !(1..=MAX_NAME_CHARS).contains(&name.len()) {
            let reason = format!("use 1 to {MAX_NAME_CHARS} letters, digits and - _ . @");
            return Err(InvalidName::new("name for a credential", name, reason));
        }
        Ok(Self(name.into()))
    }
}

impl fmt::Display for CredentialName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What is stored of a token. Times are in seconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credential {
    pub role: Role,
    /// This is the SHA-256 of the token, which is itself stored nowhere.
    pub hash: Vec<u8>,
    pub created: u64,
    pub expires: Option<u64>,
    /// It came from a backup and may have been revoked since, so it waits for an admin to confirm
    /// it.
    pub is_disabled: bool,
    /// What a join token sets on each machine that joins with it.
    pub metadata: Metadata,
    /// What a read-only credential may read besides states and events.
    pub grants: BTreeSet<Grant>,
    /// A deployer has one, and no other role has.
    pub team: Option<Team>,
}

impl Credential {
    pub fn rights(&self) -> Rights {
        match (self.role, &self.team) {
            (Role::Admin, _) => Rights::Admin,
            (Role::Deployer, Some(team)) => Rights::Deployer(team.clone()),
            _ => Rights::Reader(self.grants.clone()),
        }
    }

    /// Whether the token is no longer valid at `now`.
    pub fn has_expired(&self, now: u64) -> bool {
        self.expires.is_some_and(|expires| now >= expires)
    }
}
