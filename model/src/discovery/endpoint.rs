//! Endpoints: the leader's records of where the instances of a service are.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::name::ServiceOrUnit;
use super::port::Ports;
use crate::machine::id::MachineId;
use crate::machine::metadata::Metadata;
use crate::name::{InvalidName, UnitName};
use crate::unit::intent::Nonce;
use crate::unit::spec::UnitSpec;
use crate::unit::status::UnitStatus;

/// How long the leader waits for consumers to let go of an instance that is to be stopped.
pub const CONSUMER_DEADLINE: Duration = Duration::from_secs(10);

/// Some endpoints.
pub type Endpoints = BTreeMap<EndpointId, Endpoint>;

/// One unit on one machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CopyId {
    pub unit: UnitName,
    pub machine: MachineId,
}

/// It is written `SUBJECT/MACHINE/UNIT`, so that a service's endpoints are one range of keys.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EndpointId {
    pub copy: CopyId,
    /// The service that the copy is an instance of. While some unit waits for this very unit, there
    /// is also an endpoint under the unit's own name.
    pub subject: ServiceOrUnit,
}

/// Where an instance is, and whether it should be sent requests. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: IpAddr,
    pub ports: Ports,
    /// That of its machine.
    pub metadata: Metadata,
    /// Each machine's copy of a global is an instance of its own.
    pub is_global: bool,
    pub state: EndpointState,
}

/// Only a `Ready` instance should be sent requests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndpointState {
    /// It has a machine, which has yet to allocate its ports.
    Placed,
    Unready,
    Ready,
    /// It still serves, and waits for its consumers to let go of it.
    Withdrawing(Nonce),
    /// Its machine may stop it. If some consumers have not answered in time, this names them.
    Withdrawn {
        token: Nonce,
        unconfirmed: Option<String>,
    },
}

/// All that the leader knows of one copy when it decides on its endpoints.
pub struct CopyFacts<'a> {
    pub machine: MachineStanding,
    /// The version that the machine is told to have, if it is to have the unit.
    pub spec: Option<Arc<UnitSpec>>,
    /// The latest request, if that asks for the unit to run.
    pub launched_by: Option<Nonce>,
    pub is_placed_elsewhere: bool,
    pub status: Option<&'a UnitStatus>,
    pub stored: BTreeMap<ServiceOrUnit, &'a Endpoint>,
}

/// Whether a machine can be expected to report.
pub enum MachineStanding {
    Alive {
        address: Option<IpAddr>,
        metadata: Metadata,
    },
    /// Its session has ended, and the leader has not given it up.
    Awaited,
    Gone,
}

impl Endpoint {
    pub fn is_ready(&self) -> bool {
        self.state == EndpointState::Ready
    }
}

impl EndpointState {
    /// The state as listings give it.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Placed | Self::Unready => "unready",
            Self::Ready => "ready",
            Self::Withdrawing(_) => "withdrawing",
            Self::Withdrawn { .. } => "withdrawn",
        }
    }
}

/// Each instance of one service once, in a stable order: `api@2` comes before `api@10`.
///
/// A unit that is moving has two copies. One that is not ready is left out if the other is.
pub fn instances(endpoints: &Endpoints) -> Vec<(&CopyId, &Endpoint)> {
    let all: Vec<_> = endpoints.iter().map(|(id, endpoint)| (&id.copy, endpoint)).collect();
    let mut instances = Vec::new();
    for copies in all.chunk_by(|(one, _), (other, _)| one.unit == other.unit) {
        let has_ready_copy = copies.iter().any(|(_, endpoint)| endpoint.is_ready());
        let counts = |it: &Endpoint| it.is_ready() || it.is_global || !has_ready_copy;
        instances.extend(copies.iter().filter(|(_, endpoint)| counts(endpoint)));
    }
    instances
        .sort_by_key(|&(copy, _): &(&CopyId, _)| (copy.unit.prefix(), copy.unit.as_str().len()));
    instances
}

impl fmt::Display for CopyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.unit, self.machine.short())
    }
}

impl FromStr for EndpointId {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let [subject, machine, unit] = Vec::from_iter(text.split('/'))[..] else {
            return Err(InvalidName::new("endpoint", text, "write SERVICE/MACHINE/UNIT"));
        };
        let copy = CopyId { unit: unit.parse()?, machine: machine.parse()? };
        Ok(Self { copy, subject: subject.parse()? })
    }
}

impl fmt::Display for EndpointId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.subject, self.copy.machine, self.copy.unit)
    }
}
