//! A snapshot in memory, and the commands that can be tried on it.

use std::collections::BTreeMap;

use crate::cluster::assignment::Global;
use crate::cluster::state::Cluster;
use crate::name::UnitName;
use crate::unit::command::{Command, FileOutcome, Rejection, Write, decide};
use crate::unit::intent::{DesiredState, Nonce, Rank};
use crate::unit::record::Unit;

/// The nonce of every command on a snapshot. It differs from that of the units which were read.
const WHAT_IF: Nonce = Nonce(Nonce::IMPORTED.0 + 1);

/// A cluster at rest: each unit has one machine at most, and no operation is under way.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub cluster: Cluster,
    /// These units are only stored. The templates are among them.
    pub inactive: BTreeMap<UnitName, Unit>,
}

impl Snapshot {
    /// The unit of this name, whether it is regular, global or inactive.
    pub fn unit(&self, name: &UnitName) -> Option<&Unit> {
        let global = || self.cluster.globals.get(name).map(|global| &global.unit);
        self.cluster.units.get(name).or_else(global).or_else(|| self.inactive.get(name))
    }

    /// Stores a command as the API would. The scheduler has yet to act on it.
    pub fn execute(&mut self, command: &Command) -> Result<FileOutcome, Rejection> {
        let name = &command.name;
        let globals = &self.cluster.globals;
        let next_turn = globals.values().map(|global| global.rank.turn + 1).max().unwrap_or(0);
        let rank = globals.get(name).map(|global| global.rank);
        let decision = decide(command, self.unit(name), rank, WHAT_IF, next_turn)?;
        match decision.write {
            Write::Nothing => {}
            Write::Delete => self.remove(name),
            Write::Put(unit, rank) => {
                // A global with a new text must ask for its room again.
                if decision.file == FileOutcome::Replaced {
                    self.cluster.reserving_globals.remove(name);
                }
                self.remove(name);
                self.insert(unit, rank);
            }
        }
        Ok(decision.file)
    }

    fn remove(&mut self, name: &UnitName) {
        self.inactive.remove(name);
        self.cluster.units.remove(name);
        self.cluster.unloaded.remove(name);
        self.cluster.globals.remove(name);
    }

    /// Files the unit as inactive, global or regular. An active unit with a rank is a global.
    pub(super) fn insert(&mut self, unit: Unit, rank: Option<Rank>) {
        let name = unit.spec.name.clone();
        if unit.intent.state == DesiredState::Inactive {
            if unit.spec.is_stateful() {
                self.cluster.unloaded.insert(name.clone());
            }
            self.inactive.insert(name, unit);
        } else if let Some(rank) = rank {
            self.cluster.globals.insert(name, Global { unit, rank });
        } else {
            self.cluster.units.insert(name, unit);
        }
    }
}
