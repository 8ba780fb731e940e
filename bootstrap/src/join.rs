//! Joining a cluster, as a worker or as a control host.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_client::Pem;
use fleet_pki::{JoinToken, etcd_peer_url};
use fleet_proto::v1::EnrolRequest;
use fleet_registry::{EtcdMember, Registry};

use crate::address::{address_towards, check_own};
use crate::diagnosis::why_behind;
use crate::enrol::enrol;
use crate::etcd::{self, Start};
use crate::host::IfRunning;
use crate::upkeep::in_order;
use crate::{Host, PublicIp, current_address};

/// A healthy member catches up sooner, unless etcd has much data.
const DIAGNOSE_AFTER: Duration = Duration::from_secs(8);

/// The address to join under: the one that was asked for, or that the host has had so far, or
/// else the one that reaches the control hosts.
fn own_address(host: &Host, controls: &[IpAddr]) -> Result<IpAddr> {
    let identity = host.identity();
    let configured = || current_address(Some(host.public_ip?), Some(&identity));
    host.chosen_address
        .or(identity.address().ok())
        .or_else(configured)
        .or_else(|| controls.iter().copied().find_map(address_towards))
        .context("this host has no route to the cluster; check its network, or give --address")
}

/// Fails unless a control host can leave its address by having the others replace its member.
fn check_move(host: &Host, from: IpAddr, to: IpAddr, has_control_token: bool) -> Result<()> {
    ensure!(
        has_control_token,
        "this is a control host at {from}. To move it to {to}, use a token from `fleetctl join-token --control`"
    );
    ensure!(
        host.identity().controls()? != [from],
        "this is the only control host, at {from}. To move it, run `fleetd recover --address {to}`"
    );
    Ok(())
}

/// Says whether it is now a control host.
pub async fn join(mut host: Host, token: &str) -> Result<bool> {
    let JoinToken { is_for_control, mut controls, secret, authority } = JoinToken::decode(token)?;
    let identity = host.identity();
    ensure!(
        identity.authority_certificate()?.is_none_or(|ours| ours == authority),
        "this host belongs to another cluster than the token's. To move it, delete ca.pem, and ca.key if there is one, in {}",
        identity.0.display()
    );
    let address = own_address(&host, &controls)?;
    let moved_from = identity.address().ok().filter(|stored| *stored != address);
    if let Some(stored) = moved_from {
        check_move(&host, stored, address, is_for_control)?;
    }
    host.check_free()?;
    if is_for_control {
        check_own(address)?;
        etcd::check_installed()?;
    }
    let was_control = host.is_etcd_settled();
    let known_controls = identity.controls()?;
    // The hosts in an old token may have been replaced since.
    controls.extend(&known_controls);

    let request = EnrolRequest {
        token: secret,
        machine: host.machine.to_string(),
        signing_request: identity.signing_request()?,
        address: address.to_string(),
        hostname: host.hostname.clone(),
    };
    let answer = host
        .persist("asking to join", async || {
            enrol(&controls, Pem::Text(authority.clone().into()), &request).await
        })
        .await?;
    let answer = answer.map_err(|why| anyhow!("the cluster refuses this host: {why}"))?;
    let is_promoted = answer.control && !identity.is_control();
    if answer.control {
        ensure!(
            !is_promoted || !answer.authority_key.is_empty(),
            "this host has begun to join as a control host; finish with a token from `fleetctl join-token --control`"
        );
    }

    let controls =
        answer.controls.iter().map(|address| address.parse()).collect::<Result<Vec<_>, _>>()?;
    ensure!(!controls.is_empty(), "the cluster names no control host yet; try again");
    identity.store_controls(&in_order(controls.iter().copied(), address))?;
    identity.trust(&authority, is_promoted.then_some(&answer.authority_key))?;
    identity.store_certificate(&answer.certificate)?;
    if answer.key_prefix != host.key_prefix {
        host.configure(&format!("etcd_key_prefix=\"{}\"", answer.key_prefix))?;
        host.key_prefix = answer.key_prefix;
    }
    // A running daemon learns of new control hosts only through one that it knows.
    let is_cut_off = !controls.iter().any(|control| known_controls.contains(control));
    let mut must_restart = is_cut_off || answer.control != was_control;
    if answer.control {
        // A member that still votes needs the certificate of its old address until it is removed.
        host.certify_control(moved_from.unwrap_or(address))?;
        let others: Vec<_> = controls.into_iter().filter(|ip| Some(*ip) != moved_from).collect();
        ensure!(!others.is_empty(), "the cluster has no other control host; use `fleetd recover`");
        let registry = host.registry(&others);
        let members = add_member(&host, &registry, address).await?;
        host.move_public_ip(moved_from.unwrap_or(address), address)?;
        host.certify_control(address)?;
        start_member(&host, &registry, address, &members).await?;
        identity.store_controls(&in_order(others.into_iter().chain([address]), address))?;
        must_restart |= moved_from.is_some();
    } else if host.chosen_address.is_some() && host.public_ip != Some(PublicIp::Chosen(address)) {
        host.set_public_ip(address)?;
        must_restart = true;
    }
    host.start_daemon(if must_restart { IfRunning::Restart } else { IfRunning::Keep }).await?;
    Ok(answer.control)
}

/// Has etcd expect a member at that address, and returns all its members.
async fn add_member(host: &Host, registry: &Registry, address: IpAddr) -> Result<Vec<EtcdMember>> {
    let peer_url = etcd_peer_url(address);
    host.persist("giving this host an etcd member, unless it has one", async || {
        // A member that is cut off would list its own idea of the members, but fails this.
        registry.is_registered(&host.machine).await?;
        let members = registry.etcd_members().await?;
        let is_own = |member: &&EtcdMember| {
            member.peer_url == peer_url || member.name == host.machine.as_str()
        };
        if let Some(own) = members.iter().find(is_own) {
            // A member that has lost its data has forgotten its votes, and must not come back.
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
        registry.add_learner(&peer_url).await?;
        let members = registry.etcd_members().await?;
        ensure!(
            members.iter().any(|member| member.peer_url == peer_url),
            "etcd does not list it yet"
        );
        Ok(members)
    })
    .await
}

/// Starts this host's member, and returns once it votes.
async fn start_member(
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
    host.configure_etcd(address, &Start::Among(members))?;
    host.start_etcd()?;

    let diagnose_from = host.deadline.min(Instant::now() + DIAGNOSE_AFTER);
    host.persist("waiting for this host's etcd member to catch up", async || {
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
        Ok(registry.announce_control(&host.machine, Some(address)).await?)
    })
    .await?;
    host.configure_etcd(address, &Start::Resume)
}
