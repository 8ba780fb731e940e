//! A cluster apart from its registry: what `fleetctl snapshot` prints, and what-if commands change.

mod json;

use std::collections::BTreeMap;

use crate::{
    Cluster, Command, DesiredState, FileOutcome, Global, Nonce, Rank, Rejection, Unit, UnitName,
    Write, decide,
};

/// A cluster at rest: each unit has one machine at most, and no operation is under way.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub cluster: Cluster,
    /// Units that are only stored, templates among them.
    pub inactive: BTreeMap<UnitName, Unit>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSnapshot(String);

impl Snapshot {
    pub fn unit(&self, name: &UnitName) -> Option<&Unit> {
        let global = || self.cluster.globals.get(name).map(|global| &global.unit);
        self.cluster.units.get(name).or_else(global).or_else(|| self.inactive.get(name))
    }

    /// Stores a command as the API would. The planner has yet to act on it.
    pub fn execute(&mut self, command: &Command) -> Result<FileOutcome, Rejection> {
        const WHAT_IF: Nonce = Nonce(Nonce::IMPORTED.0 + 1);
        let (name, globals) = (&command.name, &self.cluster.globals);
        let turn = globals.values().map(|global| global.rank.turn + 1).max().unwrap_or(0);
        let rank = globals.get(name).map(|global| global.rank);
        let decision = decide(command, self.unit(name), rank, WHAT_IF, turn)?;
        if decision.write != Write::Nothing {
            if decision.file == FileOutcome::Replaced {
                self.cluster.reserving_globals.remove(name);
            }
            self.inactive.remove(name);
            self.cluster.units.remove(name);
            self.cluster.unloaded.remove(name);
            self.cluster.globals.remove(name);
        }
        if let Write::Put(unit, rank) = decision.write {
            self.store(unit, rank);
        }
        Ok(decision.file)
    }

    /// An active global has a rank, and no other unit has.
    fn store(&mut self, unit: Unit, rank: Option<Rank>) {
        let name = unit.spec.name.clone();
        if unit.intent.state == DesiredState::Inactive && unit.spec.is_stateful() {
            self.cluster.unloaded.insert(name.clone());
        }
        match (unit.intent.state, rank) {
            (DesiredState::Inactive, _) => drop(self.inactive.insert(name, unit)),
            (_, Some(rank)) => drop(self.cluster.globals.insert(name, Global { unit, rank })),
            (_, None) => drop(self.cluster.units.insert(name, unit)),
        }
    }
}
