//! Adds this host's member to the cluster's etcd.
//!
//! The member joins as a learner, which has no vote, and is promoted once it has caught up. So a
//! host that gives up halfway does not cost the others their quorum.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_pki::etcd_peer_url;
use fleet_registry::{EtcdMember, Registry};

use crate::diagnosis::why_behind;
use crate::etcd::{self, StartMode};
use crate::host::Host;

/// A healthy member catches up sooner than this, unless etcd has much data.
const DIAGNOSE_AFTER: Duration = Duration::from_secs(8);

/// Has etcd expect a member at that address, and returns all its members.
pub(crate) async fn add_member(
    host: &Host,
    registry: &Registry,
    address: IpAddr,
) -> Result<Vec<EtcdMember>> {
    let peer_url = etcd_peer_url(address);
    let attempt = async || try_add_member(host, registry, &peer_url).await;
    host.retry("giving this host an etcd member, unless it has one", attempt).await
}

async fn try_add_member(
    host: &Host,
    registry: &Registry,
    peer_url: &str,
) -> Result<Vec<EtcdMember>> {
    // A member that is cut off would list its own idea of the members, but fails this read.
    registry.is_registered(&host.machine).await?;
    let members = registry.etcd_members().await?;
    let is_own =
        |member: &EtcdMember| member.peer_url == peer_url || member.name == host.machine.as_str();

    if let Some(own) = members.iter().find(|member| is_own(member)) {
        // A member has no name until it first starts. One that has started and then lost its data
        // has forgotten its votes, and must not come back.
        let is_intact = own.name.is_empty() || etcd::has_data();
        if own.peer_url == peer_url && is_intact {
            return Ok(members);
        }
        registry.remove_member(own).await?;
    }
    if let Some(other) = members.iter().find(|member| member.is_learner && !is_own(member)) {
        bail!(
            "{} is a learner, and etcd takes one at a time. If that host has given up, \
             run `fleetctl remove-machine` for it",
            other.peer_url
        );
    }

    etcd::set_data_aside()?;
    registry.add_learner(peer_url).await?;
    let members = registry.etcd_members().await?;
    ensure!(members.iter().any(|member| member.peer_url == peer_url), "etcd does not list it yet");
    Ok(members)
}

/// Starts this host's member, and returns once it votes and is announced to the other hosts.
pub(crate) async fn start_member(
    host: &Host,
    registry: &Registry,
    address: IpAddr,
    members: &[EtcdMember],
) -> Result<()> {
    let peer_url = etcd_peer_url(address);
    // A learner from an earlier try must take up whatever the operator has mended since.
    if members.iter().any(|member| member.peer_url == peer_url && member.is_learner) {
        etcd::stop()?;
    }
    etcd::configure(host, address, StartMode::Join(members))?;
    etcd::start(host)?;

    let diagnose_from = host.deadline.min(Instant::now() + DIAGNOSE_AFTER);
    host.retry("waiting for this host's etcd member to catch up", async || {
        promote_if_learner(registry, &peer_url, diagnose_from).await?;
        registry.announce_control(&host.machine, Some(address)).await?;
        anyhow::Ok(())
    })
    .await?;
    etcd::configure(host, address, StartMode::Resume)
}

/// etcd refuses to promote a learner that is behind. From `diagnose_from` on, the error says why it
/// may be.
async fn promote_if_learner(
    registry: &Registry,
    peer_url: &str,
    diagnose_from: Instant,
) -> Result<()> {
    let members = registry.etcd_members().await?;
    let own = members.iter().find(|member| member.peer_url == peer_url);
    let own = own.context("it has been removed")?;
    if own.is_learner
        && let Err(error) = registry.promote(own).await
    {
        if Instant::now() < diagnose_from {
            return Err(error.into());
        }
        return Err(anyhow!(error).context(why_behind(own, &members).await));
    }
    Ok(())
}
