//! The planner: a cluster goes in; changes, with their reasons, come out.
//!
//! It keeps every assignment that still holds, finds places for the units that have none, and
//! moves a unit that has one only when `Replaces=` or the machine itself turns it away.

mod board;
mod explain;
mod group;
mod handover;
mod keep;
mod place;
mod record;
mod veto;

use fleet_model::{Cluster, Update};

pub use explain::explain;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Each entry is one `MachineOf` group's updates, to be stored whole or not at all.
    pub groups: Vec<Vec<Update>>,
}

pub fn plan(cluster: &Cluster) -> Plan {
    let mut board = keep::standing_assignments(cluster);
    // Either step can make room for the other. Each only ever shortens its own list of work.
    while place::place_waiting(&mut board) | place::move_unwelcome(&mut board) {}
    record::changes(&board)
}
