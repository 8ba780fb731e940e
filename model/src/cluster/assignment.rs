//! The two ways in which a machine is told to run a unit.

use crate::unit::history::History;
use crate::unit::intent::Rank;
use crate::unit::record::Unit;

/// A regular unit that one machine is to have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub unit: Unit,
    /// This grows with time. Of two assignments that conflict, the older stands.
    pub since: i64,
    pub history: History,
}

/// A unit that every machine is to have, if it admits it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Global {
    pub unit: Unit,
    pub rank: Rank,
}
