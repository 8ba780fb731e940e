//! Finding the machine or the unit that a word on the command line names.
//!
//! A machine may be named by its hostname, its ID, or the start of that.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use fleet_client::Client;
use fleet_model::{Cluster, MachineId, UnitName, UnitPattern, UnknownMachine, find_machine};
use fleet_proto::v1::{self as pb, Machine, MachineRef, State, Unit};

use crate::args::filter::UnitFilter;
use crate::input::UnitArg;

/// The machines that an operator may name, alive or not, with their hostnames.
pub(crate) struct KnownMachines(BTreeMap<MachineId, String>);

impl KnownMachines {
    /// The live machines, and those that are gone but cordoned or awaited.
    pub async fn fetch(client: &Client) -> Result<Self> {
        let listing = client.list_machines().await?;
        let mut hostnames = BTreeMap::new();
        for machine in listing.machines {
            hostnames.insert(machine.id.parse()?, machine.hostname);
        }
        for id in listing.awaited.into_iter().chain(listing.cordoned) {
            hostnames.insert(id.parse()?, String::new());
        }
        Ok(Self(hostnames))
    }

    /// The machines of a simulated cluster.
    pub fn of(cluster: &Cluster) -> Self {
        let machines = cluster.machines.values();
        Self(machines.map(|machine| (machine.id.clone(), machine.hostname.clone())).collect())
    }

    /// The one machine that the word names.
    pub fn find(&self, word: &str) -> Result<MachineId> {
        let machines = self.0.iter().map(|(id, hostname)| (id, hostname.as_str()));
        Ok(find_machine(word, machines)?.clone())
    }

    /// The machine that each word names.
    pub fn find_all(&self, words: &[String]) -> Result<BTreeSet<MachineId>> {
        words.iter().map(|word| self.find(word)).collect()
    }
}

/// The API's form of the arguments that pick units.
pub(crate) async fn unit_filter(
    client: &Client,
    args: &UnitFilter,
    machine: Option<&str>,
) -> Result<pb::UnitFilter> {
    let patterns = unit_patterns(&args.units)?.iter().map(ToString::to_string).collect();
    let machine = machine_id(client, machine).await?;
    Ok(pb::UnitFilter { patterns, machine, stack: args.stack.clone().unwrap_or_default() })
}

/// A word that is no glob may be the path of a unit's file, as in every other command.
pub(crate) fn unit_patterns(words: &[String]) -> Result<Vec<UnitPattern>> {
    let parse = |word: &String| match UnitPattern::is_glob(word) {
        true => Ok(word.parse()?),
        false => Ok(UnitArg::parse(word)?.name.into()),
    };
    words.iter().map(parse).collect()
}

/// The whole ID of the machine that `--machine` names. It is empty if that is not given.
pub(crate) async fn machine_id(client: &Client, word: Option<&str>) -> Result<String> {
    let Some(word) = word else { return Ok(String::new()) };
    Ok(KnownMachines::fetch(client).await?.find(word)?.to_string())
}

/// The live machine that the word names.
pub(crate) async fn live_machine(client: &Client, word: &str) -> Result<Machine> {
    let machines = client.list_machines().await?.machines;
    machine_among(&machines, word)?.with_context(|| {
        format!(
            "no live machine is named {word:?} or has an ID that starts so; see `fleetctl list-machines`"
        )
    })
}

/// The machine that the word names, if any. It is an error if it could mean several.
pub(crate) fn machine_among(machines: &[Machine], word: &str) -> Result<Option<Machine>> {
    let ids = machines.iter().map(|machine| machine.id.parse());
    let ids = ids.collect::<Result<Vec<MachineId>, _>>()?;
    let hostnames = machines.iter().map(|machine| machine.hostname.as_str());
    match find_machine(word, ids.iter().zip(hostnames)) {
        Ok(id) => Ok(machines.iter().find(|machine| machine.id == id.as_str()).cloned()),
        Err(UnknownMachine::None(_)) => Ok(None),
        Err(several) => Err(several.into()),
    }
}

/// The stored unit, without its text.
pub(crate) async fn unit(client: &Client, name: &UnitName) -> Result<Unit> {
    client.find_units([name]).await?.pop().with_context(|| not_found(name))
}

/// The stored unit, with its text.
pub(crate) async fn unit_with_text(client: &Client, name: &UnitName) -> Result<Unit> {
    client.get_units([name]).await?.pop().with_context(|| not_found(name))
}

fn not_found(name: &UnitName) -> String {
    format!("unit {name} not found; see `fleetctl list-unit-files`")
}

/// The machines that have the unit. It is an error if none has.
pub(crate) async fn machines_of(client: &Client, unit: &Unit) -> Result<Vec<MachineRef>> {
    let name = &unit.name;
    let mut machines = Vec::new();
    if unit.global {
        for state in client.list_unit_states().await?.states {
            let is_installed = !state.hash.is_empty();
            if state.name == *name && is_installed {
                machines.extend(state.machine);
            }
        }
    } else if unit.current_state() != State::Inactive {
        machines.extend(unit.machine.clone());
    }
    ensure!(!machines.is_empty(), "unit {name} is on no machine; see `fleetctl explain {name}`");
    Ok(machines)
}
