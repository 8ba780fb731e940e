//! `fleetd init`: creates a cluster, with this host as its only control host.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fleet_client::Tls;
use fleet_pki::Mark;
use fleet_proto::v1::fleet_client::FleetClient;
use fleet_proto::v1::{IssueCredentialRequest, Role};
use tokio::time::timeout;

use crate::address::{check_usable_for_etcd, current_address};
use crate::etcd::{self, StartMode};
use crate::host::{Host, IfRunning};
use crate::single_member::start_as_only_member;

/// How long the local daemon has to make a token.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(10);

/// Creates a cluster, or finishes creating one. It cannot change the address of a control host.
pub async fn init(host: &Host) -> Result<()> {
    host.check_in_no_other_cluster()?;
    etcd::check_installed()?;
    // A host has a certified address only if it is a control host, or has begun to become one.
    let certified = host.identity().address().ok();
    check_has_not_joined(host, certified)?;
    let address = choose_address(host, certified)?;
    check_usable_for_etcd(address)?;

    if etcd::is_established(host) {
        etcd::start(host)?;
    } else {
        create_authority_if_missing(host)?;
        start_as_only_member(host, address, StartMode::NewCluster).await?;
    }
    host.warn_if_listed_elsewhere(address);
    host.start_daemon(IfRunning::Keep).await
}

/// Fails on a worker, and on a host that is halfway through joining as a control host.
fn check_has_not_joined(host: &Host, certified: Option<IpAddr>) -> Result<()> {
    if etcd::is_established(host) {
        return Ok(());
    }
    let identity = host.identity();
    let knows_only_itself = identity.controls()?.iter().all(|control| Some(*control) == certified);
    ensure!(
        knows_only_itself,
        "this host has joined a cluster already. To found another, first run `fleetctl remove-machine` for it there, stop fleet here, and delete {}",
        identity.0.display()
    );
    Ok(())
}

fn choose_address(host: &Host, certified: Option<IpAddr>) -> Result<IpAddr> {
    match (certified, host.chosen_address) {
        (Some(certified), Some(chosen)) if certified != chosen => bail!(
            "this is a control host at {certified} already, so nothing was done. To move it, run `fleetd recover --address {chosen}` if it is the only one, and otherwise `fleetd join --address {chosen}` with a control token"
        ),
        (Some(address), _) | (None, Some(address)) => Ok(address),
        (None, None) => current_address(host.public_ip, None)
            .context("this host has no default route; give its address with --address"),
    }
}

fn create_authority_if_missing(host: &Host) -> Result<()> {
    let identity = host.identity();
    if identity.authority()?.is_none() {
        ensure!(
            !etcd::has_data(),
            "/var/lib/fleet-etcd holds another cluster's data; move it away first"
        );
        // No worker of a new cluster will ever need etcd.
        identity.set_mark(Mark::EtcdClosed)?;
        identity.create_authority()?;
    }
    Ok(())
}

/// Has the local daemon, at `socket`, make two join tokens: the first for workers, and the second
/// for control hosts.
pub async fn join_tokens(host: &Host, socket: &Path, lifetime: Duration) -> Result<[String; 2]> {
    let channel = Tls::default().channel(&format!("unix://{}", socket.display()), None)?;
    let client = FleetClient::new(channel);
    let issue = async |role: Role| {
        let request = IssueCredentialRequest {
            name: String::new(),
            role: role.into(),
            lifetime_seconds: Some(lifetime.as_secs()),
            ..IssueCredentialRequest::default()
        };
        match timeout(TOKEN_TIMEOUT, client.clone().issue_credential(request)).await? {
            Ok(response) => Ok(response.into_inner().token),
            Err(status) => bail!("{}", status.message()),
        }
    };
    let for_workers = async || issue(Role::JoinWorker).await;
    let worker = host.retry("making a token for workers", for_workers).await?;
    let for_controls = async || issue(Role::JoinControl).await;
    let control = host.retry("making a token for control hosts", for_controls).await?;
    Ok([worker, control])
}
