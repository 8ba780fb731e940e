//! Tells the other hosts that etcd has moved to an address that they do not know.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fleet_client::Tls;
use fleet_pki::{api_url, machine_name};
use fleet_proto::v1::AnnounceControlRequest;
use fleet_proto::v1::fleet_client::FleetClient;
use fleet_registry::Records;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::host::Host;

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
        let tls = Tls { server_name: Some(machine_name(machine)), ..Tls::from(&host.identity()) };
        calls.spawn(async move { (name, announce_to(&tls, &url, address).await) });
    }

    let mut unreached = Vec::new();
    while let Some(call) = calls.join_next().await {
        let (name, outcome) = call?;
        if let Err(error) = outcome {
            tracing::warn!("cannot tell machine {name} of the new address: {error:#}");
            unreached.push(name);
        }
    }
    unreached.sort();
    Ok(unreached)
}

async fn announce_to(tls: &Tls, url: &str, address: IpAddr) -> Result<()> {
    let mut client = FleetClient::new(tls.channel(url, None)?);
    let request = AnnounceControlRequest { address: address.to_string() };
    let answer = timeout(TIMEOUT, client.announce_control(request))
        .await
        .with_context(|| format!("{url} did not answer"))?;
    if let Err(status) = answer {
        bail!("{url}: {}", status.message());
    }
    Ok(())
}
