//! Joining a cluster, as a worker or as a control host.

use std::net::{IpAddr, UdpSocket};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_pki::{API_PORT, JoinToken, etcd_peer_url};
use fleet_proto::v1::EnrolRequest;
use fleet_registry::{Pem, Registry};

use crate::Host;
use crate::enrol::enrol;
use crate::etcd::{self, Start};
use crate::found::check_own;
use crate::upkeep::in_order;

/// Connecting a UDP socket only consults the routing table.
fn address_towards(other: IpAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind(if other.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect((other, API_PORT)).and_then(|()| socket.local_addr()).ok().map(|own| own.ip())
}

/// Says whether it is now a control host.
pub async fn join(mut host: Host, token: &str, address: Option<IpAddr>) -> Result<bool> {
    let (JoinToken { is_for_control, mut controls, secret, authority }, identity) =
        (JoinToken::decode(token)?, host.identity());
    ensure!(
        identity.authority_certificate()?.is_none_or(|ours| ours == authority),
        "this host belongs to another cluster than the token's. To move it, delete ca.pem, and ca.key if there is one, in {}",
        identity.0.display()
    );
    let address = identity
        .address()
        .ok()
        .or(address)
        .or_else(|| controls.iter().copied().find_map(address_towards));
    let address = address
        .context("this host has no route to the cluster; check its network, or give --address")?;
    host.check_free()?;
    if is_for_control {
        check_own(address)?;
        etcd::check_installed()?;
    }
    let (was_member, was_control) =
        (identity.authority_certificate()?.is_some(), host.is_etcd_settled());
    // The hosts in an old token may have been replaced since.
    controls.extend(identity.controls()?);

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
    if answer.control {
        host.certify_control(address)?;
        add_member(&host, &host.registry(&controls), address).await?;
        identity.store_controls(&in_order(controls.into_iter().chain([address]), address))?;
    }
    host.start_daemon(address, !was_member || answer.control != was_control)
        .await
        .map(|()| answer.control)
}

async fn add_member(host: &Host, registry: &Registry, address: IpAddr) -> Result<()> {
    let peer_url = etcd_peer_url(address);
    let members = host
        .persist("giving this host an etcd member, unless it has one", async || {
            // A member that is cut off would list its own idea of the members, but fails this.
            registry.is_registered(&host.machine).await?;
            let members = registry.etcd_members().await?;
            match members.iter().find(|member| member.peer_url == peer_url) {
                Some(own) if own.name.is_empty() || etcd::has_data() => return Ok(members),
                // A member that has lost its data has forgotten its votes, and must not come back.
                Some(emptied) => registry.remove_member(emptied).await?,
                None => {}
            }
            if let Some(other) =
                members.iter().find(|member| member.is_learner && member.peer_url != peer_url)
            {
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
        .await?;
    host.configure_etcd(address, &Start::Among(&members))?;
    host.start_etcd()?;

    host.persist(
        "waiting for it to catch up (its log: `journalctl --unit fleet-etcd`)",
        async || {
            let members = registry.etcd_members().await?;
            let own = members
                .iter()
                .find(|member| member.peer_url == peer_url)
                .context("it has been removed")?;
            if own.is_learner {
                registry.promote(own).await?;
            }
            anyhow::Ok(registry.announce_control(&host.machine, Some(address)).await?)
        },
    )
    .await?;
    host.configure_etcd(address, &Start::Resume)
}
