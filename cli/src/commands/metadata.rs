//! metadata get, set and unset.

use anyhow::{Context, Result, bail, ensure};
use fleet_model::{MachineId, repeated_keys};
use fleet_proto::v1::MetadataChange;
use serde_json::json;

use crate::args::Metadata;
use crate::client::{Client, pick_machine};
use crate::output::{complain, json, say};

pub(crate) async fn run(client: &Client, args: &Metadata) -> Result<bool> {
    match args {
        Metadata::Get { machine, key, format } => {
            let mut metadata = client.machine(machine).await?.metadata;
            if let Some(key) = key {
                metadata.get(key).with_context(|| format!("machine {machine} has no {key}"))?;
                metadata.retain(|other, _| other == key);
            }
            match (format.json, key) {
                (true, _) => json::print(&json!(metadata)),
                (false, Some(_)) => metadata.values().for_each(|value| say!("{value}")),
                (false, None) => metadata.iter().for_each(|(key, value)| say!("{key}={value}")),
            }
        }
        Metadata::Set { machine, pairs } => {
            let pairs = pairs.iter().map(|pair| parse_pair(pair)).collect::<Result<Vec<_>>>()?;
            if let Some(repeat) = repeated_keys(pairs.iter().copied()).first() {
                bail!("{repeat}; nothing was changed");
            }
            let keys = pairs.into_iter().map(|(key, value)| (key, Some(value)));
            change(client, machine, keys.collect()).await?;
        }
        Metadata::Unset { machine, keys } => {
            change(client, machine, keys.iter().map(|key| (key.as_str(), None)).collect()).await?;
        }
    }
    Ok(true)
}

fn parse_pair(pair: &str) -> Result<(&str, &str)> {
    let (key, value) =
        pair.split_once('=').with_context(|| format!("{pair:?} is not KEY=VALUE"))?;
    let listed = value.split_once(',').is_some_and(|(_, rest)| rest.contains('='));
    ensure!(!listed, "{pair:?} looks like several pairs; put blanks between them");
    Ok((key, value))
}

async fn change(client: &Client, wanted: &str, keys: Vec<(&str, Option<&str>)>) -> Result<()> {
    let machine = if wanted.len() == MachineId::WHOLE_CHARS
        && pick_machine(&client.machines().await?.machines, wanted)?.is_none()
    {
        complain!("Machine {wanted} is not alive. This takes effect when it joins.");
        wanted.to_owned()
    } else {
        client.machine(wanted).await?.id
    };
    let changes = keys.into_iter().map(|(key, value)| MetadataChange {
        machine: machine.clone(),
        key: key.to_owned(),
        value: value.map(str::to_owned),
    });
    client.set_metadata(changes.collect()).await
}
