//! `fleetd join`: joins a cluster, as a worker or as a control host.
//!
//! On a host that has joined already, it renews the certificate, and can promote or move the host.

use std::net::{AddrParseError, IpAddr};

use anyhow::{Context, Result, bail, ensure};
use fleet_client::{Pem, SecretKeys};
use fleet_model::FeatureLevel;
use fleet_pki::{JoinToken, Mark, split_certificates};
use fleet_proto::v1::{EnrolRequest, EnrolResponse};

use crate::address::{PublicIp, address_towards, check_usable_for_etcd, current_address};
use crate::ask::{Answer, enrol, present_authority};
use crate::controls::in_preferred_order;
use crate::host::{Host, IfRunning};
use crate::membership::{add_member, start_member};
use crate::{conf_file, etcd};

/// Joins the token's cluster and starts the daemon. Returns whether this is now a control host.
pub async fn join(mut host: Host, token: &str) -> Result<bool> {
    let token = JoinToken::decode(token)?;
    check_same_cluster(&host, &token).await?;
    let address = choose_address(&host, &token.controls)?;
    let moved_from = host.identity().address().ok().filter(|certified| *certified != address);
    if let Some(old_address) = moved_from {
        check_may_move(&host, &token, old_address, address)?;
    }
    host.check_in_no_other_cluster()?;
    if token.is_for_control {
        check_usable_for_etcd(address)?;
        etcd::check_installed()?;
    }
    let was_control = etcd::is_established(&host);
    let was_off_etcd = host.identity().is_off_etcd();
    let known_controls = host.identity().controls()?;

    let response = ask_to_join(&host, &token, &known_controls, address).await?;
    let controls = store_identity(&host, &token, &response, address)?;
    if response.key_prefix != host.key_prefix {
        let setting = format!("etcd_key_prefix=\"{}\"", response.key_prefix);
        conf_file::append(&host.conf_file, &setting)?;
        host.key_prefix = response.key_prefix;
    }

    let has_new_address;
    if response.control {
        become_control(&host, &controls, address, moved_from).await?;
        has_new_address = moved_from.is_some();
    } else {
        has_new_address =
            host.chosen_address.is_some() && host.public_ip != Some(PublicIp::Chosen(address));
        if has_new_address {
            conf_file::set_public_ip(&host.conf_file, address)?;
        }
    }

    // A running daemon learns of new control hosts only through one that it knows.
    let is_cut_off = !controls.iter().any(|control| known_controls.contains(control));
    let has_new_role =
        response.control != was_control || host.identity().is_off_etcd() != was_off_etcd;
    let must_restart = is_cut_off || has_new_address || has_new_role;
    host.start_daemon(if must_restart { IfRunning::Restart } else { IfRunning::Keep }).await?;
    Ok(response.control)
}

async fn check_same_cluster(host: &Host, token: &JoinToken) -> Result<()> {
    let identity = host.identity();
    let trusted = identity.trusted()?;
    if trusted.is_empty() || trusted.contains(&token.authority) {
        return Ok(());
    }
    // After a rotation the authorities differ, but the token's hosts are recognised by both.
    ensure!(
        present_authority(&token.controls, Pem::File(identity.authority_file())).await.is_ok(),
        "this host belongs to another cluster than the token's. To move it, delete ca.pem, and ca.key if there is one, in {}",
        identity.0.display()
    );
    Ok(())
}

/// The address to join under: the one that was asked for, or that the host has had so far, or
/// else the one that reaches the control hosts.
fn choose_address(host: &Host, controls: &[IpAddr]) -> Result<IpAddr> {
    let identity = host.identity();
    let certified = || identity.address().ok();
    let configured = || current_address(Some(host.public_ip?), Some(&identity));
    let routed = || controls.iter().copied().find_map(address_towards);
    let address = host.chosen_address.or_else(certified).or_else(configured).or_else(routed);
    address.context("this host has no route to the cluster; check its network, or give --address")
}

/// Fails unless a control host can leave its address by having the others replace its member.
fn check_may_move(host: &Host, token: &JoinToken, from: IpAddr, to: IpAddr) -> Result<()> {
    ensure!(
        token.is_for_control,
        "this is a control host at {from}. To move it to {to}, use a token from `fleetctl join-token --control`"
    );
    ensure!(
        host.identity().controls()? != [from],
        "this is the only control host, at {from}. To move it, run `fleetd recover --address {to}`"
    );
    Ok(())
}

async fn ask_to_join(
    host: &Host,
    token: &JoinToken,
    known_controls: &[IpAddr],
    address: IpAddr,
) -> Result<EnrolResponse> {
    // The hosts in an old token may have been replaced since.
    let controls = [&token.controls, known_controls].concat();
    let request = EnrolRequest {
        token: token.secret.clone(),
        machine: host.machine.to_string(),
        signing_request: host.identity().signing_request()?,
        address: address.to_string(),
        hostname: host.hostname.clone(),
        feature_level: FeatureLevel::CURRENT.number(),
        certificate: host.identity().certificate()?.unwrap_or_default(),
        replacement: None,
    };
    let ask = async || {
        let authority = Pem::Text(token.authority.clone().into());
        enrol(&controls, authority, &request).await
    };
    match host.retry("asking to join", ask).await? {
        Answer::Accepted(response) => Ok(response),
        Answer::Refused(why) => bail!("the cluster refuses this host: {why}"),
    }
}

/// Stores what the cluster has given this host, and returns the control hosts' addresses.
fn store_identity(
    host: &Host,
    token: &JoinToken,
    response: &EnrolResponse,
    address: IpAddr,
) -> Result<Vec<IpAddr>> {
    let identity = host.identity();
    let is_promoted = response.control && !identity.is_control();
    if is_promoted && response.authority_key.is_empty() {
        bail!(
            "this host has begun to join as a control host; finish with a token from `fleetctl join-token --control`"
        );
    }
    let controls: Result<Vec<IpAddr>, AddrParseError> =
        response.controls.iter().map(|control| control.parse()).collect();
    let controls = controls?;
    ensure!(!controls.is_empty(), "the cluster names no control host yet; try again");

    identity.store_controls(&in_preferred_order(controls.iter().copied(), Some(address)))?;
    // A control host that was removed may still have the key of an earlier authority.
    if response.control && !response.authority_key.is_empty() {
        identity.store_authority_key(&response.authority_key)?;
        identity.store_links(&response.links)?;
        SecretKeys::OfControlHost(identity.clone()).add_here(&response.secret_keys.parse()?)?;
    }
    let authorities =
        if response.authorities.is_empty() { &token.authority } else { &response.authorities };
    identity.store_trusted(&split_certificates(authorities))?;
    identity.forget_rotation()?;
    identity.store_certificate(&response.certificate)?;
    if response.off_etcd {
        identity.set_mark(Mark::OffEtcd)?;
    } else {
        identity.clear_mark(Mark::OffEtcd)?;
    }
    // A member that is running has its settings already, and its daemon closes it.
    if response.control && response.etcd_closed && !etcd::is_established(host) {
        identity.set_mark(Mark::EtcdClosed)?;
    }
    Ok(controls)
}

/// Gives this host a voting etcd member at `address`, in place of any at `moved_from`.
async fn become_control(
    host: &Host,
    controls: &[IpAddr],
    address: IpAddr,
    moved_from: Option<IpAddr>,
) -> Result<()> {
    let old_address = moved_from.unwrap_or(address);
    // A member that still votes needs the certificate of its old address until it is removed.
    host.certify_control(old_address)?;
    let others: Vec<_> = controls.iter().copied().filter(|ip| Some(*ip) != moved_from).collect();
    ensure!(!others.is_empty(), "the cluster has no other control host; use `fleetd recover`");

    let registry = host.registry(&others);
    let members = add_member(host, &registry, address).await?;
    host.move_public_ip(old_address, address)?;
    host.certify_control(address)?;
    start_member(host, &registry, address, &members).await?;

    let all = others.into_iter().chain([address]);
    host.identity().store_controls(&in_preferred_order(all, Some(address)))?;
    Ok(())
}
