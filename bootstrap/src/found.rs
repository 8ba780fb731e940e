//! Making this host a cluster's only control host: at first, or after a disaster.

use std::net::{IpAddr, TcpListener};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fleet_proto::v1::fleet_client::FleetClient;
use fleet_proto::v1::{IssueCredentialRequest, Role};
use fleet_registry::{Error, Tls};

use crate::Host;
use crate::etcd::{self, Start};

pub(crate) fn check_own(address: IpAddr) -> Result<()> {
    let is_reachable = !address.is_unspecified() && !address.is_loopback();
    ensure!(is_reachable, "other hosts cannot reach {address}; give another with --address");
    TcpListener::bind((address, 0)).map(drop).with_context(|| {
        format!("{address} is not an address of this host; give one with --address")
    })
}

/// `address` counts only the first time.
pub async fn init(host: &Host, address: Option<IpAddr>) -> Result<()> {
    let identity = host.identity();
    host.check_free()?;
    etcd::check_installed()?;
    let address = identity
        .address()
        .ok()
        .or(address)
        .context("this host has no default route; give its address with --address")?;
    check_own(address)?;
    if host.is_etcd_settled() {
        host.start_etcd()?;
    } else {
        ensure!(
            identity.controls()?.iter().all(|control| *control == address),
            "this host has joined a cluster already. To found another, first run `fleetctl remove-machine` for it there, stop fleet here, and delete {}",
            identity.0.display()
        );
        if identity.authority()?.is_none() {
            ensure!(
                !etcd::has_data(),
                "/var/lib/fleet-etcd holds another cluster's data; move it away first"
            );
            identity.found()?;
        }
        stand_alone(host, address, &Start::Found).await?;
    }
    host.start_daemon(address, false).await
}

/// Gets an etcd that has lost its quorum, or its data, going again with this host's member alone.
/// Says whether there was data to go on from.
pub async fn recover(host: &Host) -> Result<bool> {
    let identity = host.identity();
    ensure!(identity.is_control(), "this is no control host, so it has no etcd to recover");
    let address = identity.address()?;
    // With a certificate that has expired, every etcd would seem to be down.
    host.certify_control(address)?;
    // This host's own member may be running alone, from a recovery that was cut short.
    for control in identity
        .controls()?
        .into_iter()
        .filter(|control| *control != address || host.is_etcd_settled())
    {
        // Even a refusal comes from an etcd that works, and a second cluster would run its units again.
        if !matches!(
            host.registry(&[control]).is_registered(&host.machine).await,
            Err(Error::Unreachable(_))
        ) {
            bail!(
                "etcd has its quorum at {control}, so nothing was done. For a dead control host, use `fleetctl remove-machine`; for this one's member, `fleetd join` with a control token"
            );
        }
    }
    etcd::stop()?;
    let has_data = etcd::has_data();
    stand_alone(host, address, if has_data { &Start::Secede } else { &Start::Found }).await?;
    if !has_data {
        let registry = host.registry(&[address]);
        host.persist("noting that etcd is empty", async || registry.mark_emptied().await).await?;
    }
    host.start_daemon(address, true).await.map(|()| has_data)
}

async fn stand_alone(host: &Host, address: IpAddr, start: &Start<'_>) -> Result<()> {
    let enrolment = host.certify_control(address)?;
    host.configure_etcd(address, start)?;
    host.start_etcd()?;
    // Whatever becomes of this command, etcd must not secede at each later start.
    host.configure_etcd(address, &Start::Found)?;
    let (registry, machine) = (host.registry(&[address]), &host.machine);
    host.persist("setting etcd up (its log: `journalctl --unit fleet-etcd`)", async || {
        registry.open_account(machine, true).await?;
        registry.require_accounts().await?;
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
