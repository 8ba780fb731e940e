//! Telling the other hosts that etcd has moved to an address that they do not know.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use fleet_client::Tls;
use fleet_model::MachineId;
use fleet_pki::{api_url, machine_name};
use fleet_proto::v1::AnnounceControlRequest;
use fleet_proto::v1::fleet_client::FleetClient;
use fleet_registry::Records;
use tokio::task::JoinSet;

use crate::Host;

const TIMEOUT: Duration = Duration::from_secs(5);

/// Tells every other machine that has joined, and returns the names of those that did not hear.
/// A machine that stays away from etcd is judged lost, and its units are started a second time.
pub(crate) async fn announce_move(
    host: &Host,
    records: &Records,
    address: IpAddr,
) -> Result<Vec<String>> {
    let mut calls = JoinSet::new();
    for (machine, enrolment) in records.enrolments().filter(|(id, _)| **id != host.machine) {
        let listed = records.presence(machine).and_then(|presence| presence.public_ip);
        let url = api_url(listed.unwrap_or(enrolment.address));
        let name = format!("{} ({})", machine.short(), enrolment.hostname);
        let tls = tls_towards(host, machine);
        calls.spawn(async move { (name, tell(&tls, &url, address).await) });
    }
    let mut missed = Vec::new();
    while let Some(call) = calls.join_next().await {
        if let (name, Err(error)) = call? {
            tracing::warn!("cannot tell machine {name} of the new address: {error:#}");
            missed.push(name);
        }
    }
    missed.sort();
    Ok(missed)
}

fn tls_towards(host: &Host, machine: &MachineId) -> Tls {
    Tls { server_name: Some(machine_name(machine)), ..(&host.identity()).into() }
}

async fn tell(tls: &Tls, url: &str, address: IpAddr) -> Result<()> {
    let mut client = FleetClient::new(tls.channel(url, None)?);
    let request = AnnounceControlRequest { address: address.to_string() };
    let answer = tokio::time::timeout(TIMEOUT, client.announce_control(request))
        .await
        .with_context(|| format!("{url} did not answer"))?;
    answer.map(drop).map_err(|status| anyhow!("{url}: {}", status.message()))
}
