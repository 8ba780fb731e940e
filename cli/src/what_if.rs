//! A copy of the cluster that commands change in place of the real one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use fleet_model::{Cluster, MachineId, Snapshot, UnitName, find_machine};

use crate::args::{Connection, WhatIf};
use crate::client::Client;
use crate::output::complain;

/// A unit on a machine that admits it.
pub(crate) type Copy = (UnitName, MachineId);

pub(crate) struct Sandbox<'a> {
    pub snapshot: Snapshot,
    /// Whether every record of the cluster could be read.
    is_whole: bool,
    before: BTreeSet<Copy>,
    save: Option<&'a Path>,
}

/// The copies that would come and go.
#[derive(Default)]
pub(crate) struct Effects {
    pub added: BTreeSet<Copy>,
    pub removed: BTreeSet<Copy>,
}

impl<'a> Sandbox<'a> {
    pub async fn open(connection: &Connection, what_if: &'a WhatIf) -> Result<Self> {
        let (snapshot, unreadable) = match &what_if.snapshot {
            Some(path) => {
                let name = path.display();
                let json =
                    std::fs::read_to_string(path).with_context(|| format!("cannot read {name}"))?;
                (
                    Snapshot::parse(&json)
                        .with_context(|| format!("{name} is not a usable snapshot"))?,
                    Vec::new(),
                )
            }
            None => {
                let answer = Client::new(connection)?.snapshot().await?;
                (
                    Snapshot::parse(&answer.json).context("cannot use fleetd's snapshot")?,
                    answer.unreadable,
                )
            }
        };
        unreadable.iter().for_each(|line| complain!("Error: {line}; the answer leaves it out"));
        let (before, save) = (copies(&snapshot.cluster), what_if.save.as_deref());
        Ok(Self { snapshot, is_whole: unreadable.is_empty(), before, save })
    }

    pub fn directory(&self) -> Directory {
        let machines = self.snapshot.cluster.machines.values();
        Directory(machines.map(|machine| (machine.id.clone(), machine.hostname.clone())).collect())
    }

    /// Lets the engine place what it can.
    pub fn settle(&mut self) {
        self.snapshot.cluster = fleet_scheduler::settle(std::mem::take(&mut self.snapshot.cluster));
    }

    pub fn effects(&self) -> Effects {
        let after = copies(&self.snapshot.cluster);
        Effects { added: &after - &self.before, removed: &self.before - &after }
    }

    /// Saves the result if asked to, and says whether it rests on the whole cluster.
    pub fn close(&self) -> Result<bool> {
        if let Some(path) = self.save {
            let json = self.snapshot.to_json() + "\n";
            crate::files::write(path, &json)?;
        }
        Ok(self.is_whole)
    }
}

fn copies(cluster: &Cluster) -> BTreeSet<Copy> {
    let mut assigned = BTreeMap::<_, Vec<_>>::new();
    for (machine, assignment) in cluster.assignments.values().flatten() {
        assigned.entry(machine).or_default().push(assignment);
    }
    let mut copies = BTreeSet::new();
    for (id, machine) in &cluster.machines {
        let fates = cluster.admission(machine, assigned.remove(id).unwrap_or_default());
        let admitted = fates.into_iter().filter(|(_, (_, verdict))| verdict.is_ok());
        copies.extend(admitted.map(|(name, _)| (name.clone(), id.clone())));
    }
    copies
}

/// The machines that an operator may name, with their hostnames.
pub(crate) struct Directory(BTreeMap<MachineId, String>);

impl Directory {
    pub async fn fetch(client: &Client) -> Result<Self> {
        let answer = client.machines().await?;
        let gone = answer.awaited.into_iter().chain(answer.cordoned).map(|id| (id, String::new()));
        let all =
            answer.machines.into_iter().map(|machine| (machine.id, machine.hostname)).chain(gone);
        all.map(|(id, hostname)| Ok((id.parse()?, hostname))).collect::<Result<_>>().map(Self)
    }

    pub fn find(&self, wanted: &str) -> Result<MachineId> {
        Ok(find_machine(wanted, self.0.iter().map(|(id, hostname)| (id, hostname.as_str())))?
            .clone())
    }

    pub fn find_all(&self, wanted: &[String]) -> Result<BTreeSet<MachineId>> {
        wanted.iter().map(|wanted| self.find(wanted)).collect()
    }
}
