//! Makes this host a cluster's only control host, as both `init` and `recover` do.

use std::net::IpAddr;

use anyhow::Result;
use fleet_model::{Enrolment, MachineId};
use fleet_pki::Mark;
use fleet_pki::etcd_peer_url;
use fleet_registry::Registry;

use crate::etcd::{self, StartMode};
use crate::host::Host;

/// Starts etcd with this host's member alone, and makes this the only control host on record.
pub(crate) async fn start_as_only_member(
    host: &Host,
    address: IpAddr,
    mode: StartMode<'_>,
) -> Result<()> {
    let enrolment = host.certify_control(address)?;
    etcd::configure(host, address, mode)?;
    etcd::start(host)?;
    // Whatever becomes of this command, etcd must not force a new cluster at each later start.
    etcd::configure(host, address, StartMode::NewCluster)?;

    let registry = host.registry(&[address]);
    host.retry("setting etcd up (its log: `journalctl --unit fleet-etcd`)", async || {
        registry.open_account(&host.machine, true).await?;
        registry.require_accounts().await?;
        update_peer_url(&registry, address).await?;
        record_only_control(&registry, &host.machine, &enrolment).await
    })
    .await?;
    host.identity().store_controls(&[address])?;

    // etcd now requires accounts, so it is restarted to admit any workers that still use it.
    if !host.identity().has_mark(Mark::EtcdClosed) {
        etcd::stop()?;
    }
    etcd::configure(host, address, StartMode::Resume)?;
    etcd::start(host)
}

/// A member that goes on from its data keeps the peer URL that it had, though its host has moved.
async fn update_peer_url(registry: &Registry, address: IpAddr) -> Result<()> {
    let peer_url = etcd_peer_url(address);
    let members = registry.etcd_members().await?;
    if let [own] = members.as_slice()
        && own.peer_url != peer_url
    {
        registry.set_peer_url(own, &peer_url).await?;
    }
    Ok(())
}

/// Enrols this host, and withdraws every other control host's address.
async fn record_only_control(
    registry: &Registry,
    machine: &MachineId,
    enrolment: &Enrolment,
) -> Result<()> {
    let records = registry.read_for_restore().await?;
    registry.enrol(&records, machine, enrolment, None).await?;
    for (other, _) in records.controls().filter(|(id, _)| *id != machine) {
        registry.announce_control(other, None).await?;
    }
    registry.announce_control(machine, Some(enrolment.address)).await?;
    Ok(())
}
