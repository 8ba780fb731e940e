//! The planner: a cluster goes in; changes, with their reasons, come out.
//!
//! It keeps every assignment that still holds, finds places for the units that have none, and
//! moves a unit that has one only when an operation asks, or `Replaces=` or the machine itself
//! turns it away.

mod board;
mod capacity;
mod cost;
mod explain;
mod group;
mod handover;
mod headroom;
mod keep;
mod loss;
mod operation;
mod place;
mod propose;
mod ranking;
mod rebalance;
mod record;
mod twins;
mod veto;

use std::collections::BTreeMap;

use fleet_model::{Cluster, MachineId, OperationId, OperationUpdate, Resources, UnitUpdate};

use board::Board;
pub use capacity::{Capacity, Limit, capacity};
pub use explain::explain;
pub use loss::{Loss, check};
pub use propose::{Proposal, propose};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Each entry is one `MachineOf` group's updates, to be stored whole or not at all.
    pub groups: Vec<Vec<UnitUpdate>>,
    /// The same for operations' progress, with the updates that belong to it.
    pub advances: Vec<(OperationId, OperationUpdate, Vec<UnitUpdate>)>,
}

/// A question that makes no sense for the cluster.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidRequest(String);

pub fn plan(cluster: &Cluster) -> Plan {
    let mut board = settled_board(cluster);
    let advances = operation::advance_all(&mut board);
    while !advances.is_empty() && place::place_waiting(&mut board) {}
    record::changes(&board, advances)
}

impl Plan {
    pub fn updates(&self) -> impl Iterator<Item = &UnitUpdate> {
        self.groups.iter().flatten().chain(self.advances.iter().flat_map(|(.., updates)| updates))
    }

    /// The cluster as it is once the plan is stored.
    pub fn applied_to(&self, cluster: Cluster) -> Cluster {
        let cluster = cluster.updated(self.updates());
        self.advances
            .iter()
            .fold(cluster, |cluster, (id, advance, _)| cluster.advanced(*id, advance))
    }
}

/// The cluster once the engine has placed all that it can.
pub fn settle(cluster: Cluster) -> Cluster {
    plan(&cluster).applied_to(cluster)
}

/// What each machine's units reserve, globals and both copies of a moving unit included.
pub fn reserved(cluster: &Cluster) -> BTreeMap<MachineId, Resources> {
    let hosts = keep::standing_assignments(cluster).hosts.into_iter();
    hosts.map(|(id, host)| (id.clone(), host.reserved)).collect()
}

fn settled_board(cluster: &Cluster) -> Board<'_> {
    let mut board = keep::standing_assignments(cluster);
    fill(&mut board);
    board
}

fn fill(board: &mut Board) {
    // Either step can make room for the other. Each only ever shortens its own list of work.
    while place::place_waiting(board) | place::move_unwelcome(board) {}
}
