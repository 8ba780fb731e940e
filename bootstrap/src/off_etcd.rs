//! Taking a worker off etcd, if it has joined with fleetd 2.0 and so has an account there.

use std::time::Duration;

use anyhow::{Result, ensure};
use fleet_client::ControlHosts;
use fleet_link::retry;
use fleet_pki::Identity;

const PROBE_INTERVAL: Duration = Duration::from_secs(5);

/// Returns once every control host can serve the worker, and its identity says so for good. The
/// daemon must then register again. On any other host it never returns.
pub async fn take_worker_off_etcd(identity: Option<&Identity>) {
    let Some(identity) = identity.filter(|it| !it.is_control() && !it.is_off_etcd()) else {
        return std::future::pending().await;
    };
    let hosts = ControlHosts::new(identity.clone());
    retry::until_ok(
        retry::every(PROBE_INTERVAL),
        || try_to_take_off(identity, &hosts),
        |_| tracing::info!("this worker uses etcd until every control host is upgraded"),
    )
    .await;
    tracing::info!("this worker now reaches the cluster through the control hosts, and not etcd");
}

async fn try_to_take_off(identity: &Identity, hosts: &ControlHosts) -> Result<()> {
    ensure!(hosts.probe().await?.all_hosts_serve_workers, "a control host is too old");
    identity.take_off_etcd().inspect_err(|error| tracing::warn!("{error}"))?;
    Ok(())
}
