//! `fleetd recover`: gets etcd back on one control host after a disaster, at its old address or a
//! new one.

use std::net::IpAddr;

use anyhow::{Result, bail, ensure};
use fleet_registry::Error;

use crate::address::check_usable_for_etcd;
use crate::announce::announce_move;
use crate::etcd::{self, StartMode};
use crate::host::{Host, IfRunning};
use crate::single_member::start_as_only_member;

/// What a recovery has come to.
pub struct Recovered {
    /// Whether etcd went on from the data on this host. Otherwise it is empty.
    pub had_data: bool,
    /// Whether the other machines knew no control host at this address.
    pub has_moved: bool,
    /// The machines that could not be told where etcd is.
    pub unreached: Vec<String>,
}

/// Gets an etcd that has lost its quorum, its data or its address going again, with this host's
/// member alone.
pub async fn recover(host: &Host) -> Result<Recovered> {
    let identity = host.identity();
    ensure!(identity.is_control(), "this is no control host, so it has no etcd to recover");
    let old_address = identity.address()?;
    let address = host.chosen_address.unwrap_or(old_address);
    check_usable_for_etcd(address)?;
    // The certificate may have the new address already, from a run that was cut short.
    let has_moved = !identity.controls()?.contains(&address);
    // With a certificate that has expired, every etcd would seem to be down.
    host.certify_control(old_address)?;
    check_no_quorum(host, old_address, address).await?;

    etcd::stop()?;
    host.move_public_ip(old_address, address)?;
    let had_data = etcd::has_data();
    let mode = if had_data { StartMode::ForceNewCluster } else { StartMode::NewCluster };
    start_as_only_member(host, address, mode).await?;

    let registry = host.registry(&[address]);
    if !had_data {
        host.retry("noting that etcd is empty", async || registry.mark_emptied().await).await?;
    }
    let mut unreached = Vec::new();
    if has_moved {
        let read_records = async || registry.read_for_restore().await;
        let records = host.retry("listing the other machines", read_records).await?;
        unreached = announce_move(host, &records, address).await?;
    }
    host.start_daemon(IfRunning::Restart).await?;
    Ok(Recovered { had_data, has_moved, unreached })
}

/// Fails if etcd works somewhere, because a second cluster would run every unit again.
async fn check_no_quorum(host: &Host, old_address: IpAddr, address: IpAddr) -> Result<()> {
    for control in host.identity().controls()? {
        let is_this_host = control == old_address;
        // This host's own member may be running alone, from a recovery that was cut short.
        if is_this_host && !etcd::is_established(host) {
            continue;
        }
        let registry = host.registry(&[control]);
        // Even a refusal comes from an etcd that works.
        if let Err(Error::Unreachable(_)) = registry.is_registered(&host.machine).await {
            continue;
        }
        // The only member may move while it works, as it leaves no other behind.
        if is_this_host && address != old_address && registry.etcd_members().await?.len() == 1 {
            continue;
        }
        bail!(
            "etcd has its quorum at {control}, so nothing was done. For a dead control host, use `fleetctl remove-machine`; for this one's member or its address, `fleetd join` with a control token"
        );
    }
    Ok(())
}
