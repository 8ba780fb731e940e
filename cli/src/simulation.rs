//! A copy of the cluster that a dry run changes in place of the real one.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use fleet_model::Snapshot;
use fleet_scheduler::effects::{Allocation, Effects, allocations};

use crate::args::{Connection, Simulation};
use crate::exit::Exit;
use crate::output::complain;
use crate::{connect, files};

/// The copy, from fleetd or from a `--snapshot` file.
pub(crate) struct Simulator<'a> {
    /// The cluster as the dry run has left it so far.
    pub snapshot: Snapshot,
    /// Whether every record of the real cluster could be read.
    is_complete: bool,
    /// The allocations that there were at the start.
    before: BTreeSet<Allocation>,
    save_to: Option<&'a Path>,
}

impl<'a> Simulator<'a> {
    /// Copies the cluster, and reports each record that had to be left out.
    pub async fn load(connection: &Connection, args: &'a Simulation) -> Result<Self> {
        let mut unreadable = Vec::new();
        let snapshot = match &args.snapshot {
            Some(path) => read_snapshot(path)?,
            None => {
                let response = connect::client(connection)?.snapshot().await?;
                unreadable = response.unreadable;
                Snapshot::parse(&response.json).context("cannot use fleetd's snapshot")?
            }
        };
        for line in &unreadable {
            complain!("Error: {line}; the answer leaves it out");
        }
        Ok(Self {
            before: allocations(&snapshot.cluster),
            snapshot,
            is_complete: unreadable.is_empty(),
            save_to: args.save.as_deref(),
        })
    }

    /// Places what can be placed, as the leader would.
    pub fn schedule(&mut self) {
        let cluster = std::mem::take(&mut self.snapshot.cluster);
        self.snapshot.cluster = fleet_scheduler::settle(cluster);
    }

    /// What has changed since the copy was made.
    pub fn effects(&self) -> Effects {
        Effects::since(&self.before, &self.snapshot.cluster)
    }

    /// Saves the result if `--save` was given. An answer that rests on only a part of the cluster
    /// is a failure.
    pub fn finish(&self) -> Result<Exit> {
        if let Some(path) = self.save_to {
            files::write(path, &(self.snapshot.to_json() + "\n"))?;
        }
        Ok(Exit::success_if(self.is_complete))
    }
}

fn read_snapshot(path: &Path) -> Result<Snapshot> {
    let name = path.display();
    let json = std::fs::read_to_string(path).with_context(|| format!("cannot read {name}"))?;
    Snapshot::parse(&json).with_context(|| format!("{name} is not a usable snapshot"))
}
