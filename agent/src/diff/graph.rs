//! Following ties between units, such as `Requires=`, to their ends.

use std::collections::BTreeMap;

use fleet_model::{SystemdName, UnitName};

/// A directed graph of units. Its nodes are systemd's names, because those are what unit files
/// refer to.
#[derive(Default)]
pub(super) struct Graph {
    edges: BTreeMap<SystemdName, Vec<SystemdName>>,
}

/// The units that a search has reached, each with the first source that led to it.
pub(super) struct Reached(BTreeMap<SystemdName, UnitName>);

impl Graph {
    pub fn add_edge(&mut self, from: &UnitName, to: &UnitName) {
        self.edges.entry(from.in_systemd()).or_default().push(to.in_systemd());
    }

    /// The same graph, with every edge turned round.
    pub fn reversed(&self) -> Self {
        let mut reversed = Self::default();
        for (from, targets) in &self.edges {
            for to in targets {
                reversed.edges.entry(to.clone()).or_default().push(from.clone());
            }
        }
        reversed
    }

    /// Finds the sources, and every unit that the edges lead to from them.
    ///
    /// Each edge is used up when it is followed. So a cycle ends, and a later search does not go
    /// over the same ground.
    pub fn search<'a>(&mut self, sources: impl IntoIterator<Item = &'a UnitName>) -> Reached {
        let mut reached = BTreeMap::new();
        for source in sources {
            let mut pending = vec![source.in_systemd()];
            while let Some(name) = pending.pop() {
                pending.extend(self.edges.remove(&name).unwrap_or_default());
                reached.entry(name).or_insert_with(|| source.clone());
            }
        }
        Reached(reached)
    }
}

impl Reached {
    /// The source from which the unit was reached, if it was.
    pub fn source_of(&self, name: &UnitName) -> Option<&UnitName> {
        self.0.get(&name.in_systemd())
    }
}
