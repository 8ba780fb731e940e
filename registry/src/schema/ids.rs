//! The types of ID that several kinds of record share.

use std::fmt;
use std::ops::RangeFrom;
use std::str::FromStr;

use fleet_model::{MachineId, UnitName};

/// A key is not one of the kind that was tried. It may be another kind's, or a newer release's.
#[derive(Debug)]
pub(crate) struct NotAnId;

/// Parses one part of an ID.
pub(crate) fn parse_part<T: FromStr>(part: &str) -> Result<T, NotAnId> {
    part.parse().map_err(|_| NotAnId)
}

/// The ID of a record that is the only one of its kind. Its text is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Singleton;

impl FromStr for Singleton {
    type Err = NotAnId;

    fn from_str(text: &str) -> Result<Self, NotAnId> {
        if text.is_empty() { Ok(Self) } else { Err(NotAnId) }
    }
}

impl fmt::Display for Singleton {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}

/// The ID of a record about one unit on one machine.
///
/// In etcd the machine comes first, so that an agent's records are one range of keys. In memory
/// they sort by unit, because that is how the leader looks them up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct UnitOnMachine {
    pub unit: UnitName,
    pub machine: MachineId,
}

impl UnitOnMachine {
    pub fn new(unit: &UnitName, machine: &MachineId) -> Self {
        Self { unit: unit.clone(), machine: machine.clone() }
    }

    /// The IDs from the unit's first one onwards.
    pub fn from_first_of(unit: &UnitName) -> RangeFrom<Self> {
        Self { unit: unit.clone(), machine: MachineId::lowest() }..
    }
}

impl FromStr for UnitOnMachine {
    type Err = NotAnId;

    fn from_str(text: &str) -> Result<Self, NotAnId> {
        let (machine, unit) = text.split_once('/').ok_or(NotAnId)?;
        Ok(Self { unit: parse_part(unit)?, machine: parse_part(machine)? })
    }
}

impl fmt::Display for UnitOnMachine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.machine, self.unit)
    }
}

/// The unit that a record is about. Such a record's key always ends in the unit's name.
pub(crate) fn unit_in(path: &str) -> Option<UnitName> {
    let (_, last_part) = path.rsplit_once('/')?;
    last_part.parse().ok()
}
