//! The scheduler's decision on where a regular unit goes, and the writes that record it.

use std::collections::BTreeMap;

use crate::machine::id::MachineId;
use crate::name::UnitName;
use crate::operation::id::OperationId;
use crate::operation::record::OperationUpdate;
use crate::unit::history::History;
use crate::unit::intent::Nonce;
use crate::unit::record::Unit;
use crate::unit::status::Refusal;

/// The scheduler's answer to a request for a regular unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// This is the request that it answers.
    pub request: Nonce,
    pub location: Location,
    /// This says why the unit has that machine, or why it has none.
    pub reason: String,
    /// Once a stateful or `OnMachineLoss=wait` unit has had a machine, it may have only that one.
    pub tied_to: Option<MachineId>,
    /// These machines have refused this request.
    pub refused_by: BTreeMap<MachineId, Refusal>,
    pub history: History,
}

/// A unit's machine, or why it has none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    On(MachineId),
    Nowhere(WaitReason),
}

/// Why a unit has no machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitReason {
    /// It has found no place so far.
    Unplaced,
    /// It had a place, and its group has lost it.
    Displaced,
    /// Every machine that would do has a unit of its own under the name.
    NameTaken,
    /// It needs no place, and the record only says where its data is or what it has finished.
    Unloaded,
}

impl Placement {
    /// Whether the unit needs a machine and has none.
    pub fn is_waiting(&self) -> bool {
        match self.location {
            Location::On(_) => false,
            Location::Nowhere(reason) => reason != WaitReason::Unloaded,
        }
    }

    /// The unit's machine, if it has one.
    pub fn machine(&self) -> Option<&MachineId> {
        match &self.location {
            Location::On(machine) => Some(machine),
            Location::Nowhere(_) => None,
        }
    }
}

/// The scheduler's writes for one unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnitUpdate {
    pub name: UnitName,
    /// The placement is `None` once the unit no longer needs a place.
    pub placement: Option<Placement>,
    /// These assignments are made or replaced. Each gets the placement's history.
    pub assign: Vec<(MachineId, Unit)>,
    /// These machines lose their assignments.
    pub withdraw: Vec<MachineId>,
}

impl UnitUpdate {
    /// The history that the update's assignments carry.
    pub fn history(&self) -> History {
        match &self.placement {
            Some(placement) => placement.history,
            None => History::default(),
        }
    }
}

/// An operation's progress, with the updates of units that must be stored together with it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OperationProgress {
    pub id: OperationId,
    pub update: OperationUpdate,
    pub units: Vec<UnitUpdate>,
}
