//! Converts the roles of credentials, and the rights that go with them.

use std::collections::BTreeSet;

use fleet_model::{Grant, Rights, Role, Team};

use crate::fields::{Malformed, format_set, meaning, number, parse, parse_set};
use crate::v1 as pb;

/// Pairs each role with its protobuf value, for [`number`](crate::number) and
/// [`meaning`](crate::meaning).
pub const ROLES: [(Role, pb::Role); 5] = [
    (Role::Admin, pb::Role::Admin),
    (Role::ReadOnly, pb::Role::ReadOnly),
    (Role::Deployer, pb::Role::Deployer),
    (Role::JoinWorker, pb::Role::JoinWorker),
    (Role::JoinControl, pb::Role::JoinControl),
];

const GRANTS: [(Grant, pb::Grant); 2] =
    [(Grant::Text, pb::Grant::Text), (Grant::Logs, pb::Grant::Logs)];

pub fn encode_grants(grants: &BTreeSet<Grant>) -> Vec<i32> {
    grants.iter().map(|grant| number(&GRANTS, *grant)).collect()
}

pub fn decode_grants(numbers: &[i32]) -> Result<BTreeSet<Grant>, Malformed> {
    numbers.iter().map(|grant| meaning(&GRANTS, *grant)).collect()
}

impl From<&Team> for pb::Team {
    fn from(team: &Team) -> Self {
        Self { stacks: format_set(&team.stacks), machines: team.machines.to_string() }
    }
}

impl TryFrom<pb::Team> for Team {
    type Error = Malformed;

    fn try_from(team: pb::Team) -> Result<Self, Malformed> {
        Ok(Self { stacks: parse_set(&team.stacks)?, machines: parse(&team.machines)? })
    }
}

impl pb::WhoAmIResponse {
    pub fn new(name: String, rights: &Rights) -> Self {
        let with_role = |role: pb::Role| Self { name, role: role.into(), ..Self::default() };
        match rights {
            Rights::Admin => with_role(pb::Role::Admin),
            Rights::Reader(grants) => {
                Self { grants: encode_grants(grants), ..with_role(pb::Role::ReadOnly) }
            }
            Rights::Deployer(team) => {
                Self { team: Some(team.into()), ..with_role(pb::Role::Deployer) }
            }
        }
    }

    pub fn rights(&self) -> Result<Rights, Malformed> {
        Ok(match (self.role(), &self.team) {
            (pb::Role::Admin, _) => Rights::Admin,
            (pb::Role::Deployer, Some(team)) => Rights::Deployer(team.clone().try_into()?),
            _ => Rights::Reader(decode_grants(&self.grants)?),
        })
    }
}
