//! Making this host a cluster's only control host: at first, or after a disaster.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fleet_client::Tls;
use fleet_pki::etcd_peer_url;
use fleet_proto::v1::fleet_client::FleetClient;
use fleet_proto::v1::{IssueCredentialRequest, Role};

use crate::address::check_own;
use crate::etcd::{self, Start};
use crate::host::IfRunning;
use crate::{Host, current_address};

/// Founds a cluster, or finishes founding one. It cannot change the address of a control host.
pub async fn init(host: &Host) -> Result<()> {
    let identity = host.identity();
    host.check_free()?;
    etcd::check_installed()?;
    let stored = identity.address().ok();
    ensure!(
        host.is_etcd_settled() || identity.controls()?.iter().all(|ip| Some(*ip) == stored),
        "this host has joined a cluster already. To found another, first run `fleetctl remove-machine` for it there, stop fleet here, and delete {}",
        identity.0.display()
    );
    if let (Some(stored), Some(chosen)) = (stored, host.chosen_address)
        && stored != chosen
    {
        bail!(
            "this is a control host at {stored} already, so nothing was done. To move it, run `fleetd recover --address {chosen}` if it is the only one, and otherwise `fleetd join --address {chosen}` with a control token"
        );
    }
    let address = stored
        .or(host.chosen_address)
        .or_else(|| current_address(host.public_ip, None))
        .context("this host has no default route; give its address with --address")?;
    check_own(address)?;
    if host.is_etcd_settled() {
        host.start_etcd()?;
    } else {
        if identity.authority()?.is_none() {
            ensure!(
                !etcd::has_data(),
                "/var/lib/fleet-etcd holds another cluster's data; move it away first"
            );
            identity.found()?;
        }
        stand_alone(host, address, &Start::Found).await?;
    }
    host.warn_if_listed_elsewhere(address);
    host.start_daemon(IfRunning::Keep).await
}

/// Starts etcd with this host's member alone, and makes this the only control host on record.
pub(crate) async fn stand_alone(host: &Host, address: IpAddr, start: &Start<'_>) -> Result<()> {
    let enrolment = host.certify_control(address)?;
    host.configure_etcd(address, start)?;
    host.start_etcd()?;
    // Whatever becomes of this command, etcd must not secede at each later start.
    host.configure_etcd(address, &Start::Found)?;
    let (registry, machine) = (host.registry(&[address]), &host.machine);
    host.persist("setting etcd up (its log: `journalctl --unit fleet-etcd`)", async || {
        registry.open_account(machine, true).await?;
        registry.require_accounts().await?;
        // A member that goes on from its data keeps the peer URL that it had.
        let peer_url = etcd_peer_url(address);
        if let [own] = &registry.etcd_members().await?[..]
            && own.peer_url != peer_url
        {
            registry.set_peer_url(own, &peer_url).await?;
        }
        let records = registry.read_for_restore().await?;
        registry.enrol(&records, machine, &enrolment).await?;
        for (other, _) in records.controls().filter(|(id, _)| *id != machine) {
            registry.announce_control(other, None).await?;
        }
        registry.announce_control(machine, Some(address)).await
    })
    .await?;
    host.identity().store_controls(&[address])?;
    etcd::stop()?;
    host.configure_etcd(address, &Start::Resume)?;
    host.start_etcd()
}

/// From the local daemon: one for workers, and one for control hosts.
pub async fn join_tokens(host: &Host, socket: &Path, lifetime: Duration) -> Result<[String; 2]> {
    let client =
        FleetClient::new(Tls::default().channel(&format!("unix://{}", socket.display()), None)?);
    let issue = async |role: Role| {
        let request = IssueCredentialRequest {
            name: String::new(),
            role: role.into(),
            lifetime_seconds: Some(lifetime.as_secs()),
        };
        let answer =
            tokio::time::timeout(crate::enrol::TIMEOUT, client.clone().issue_credential(request))
                .await?;
        answer
            .map(|answer| answer.into_inner().token)
            .map_err(|status| anyhow::anyhow!("{}", status.message()))
    };
    Ok([
        host.persist("making a token for workers", async || issue(Role::JoinWorker).await).await?,
        host.persist("making a token for control hosts", async || issue(Role::JoinControl).await)
            .await?,
    ])
}
