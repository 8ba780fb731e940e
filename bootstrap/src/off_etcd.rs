//! Taking the workers that have joined with fleetd 2.0 off etcd, and then closing etcd to them.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, ensure};
use fleet_client::ControlHosts;
use fleet_link::retry;
use fleet_model::Enrolment;
use fleet_pki::{Identity, Mark};
use fleet_registry::Scope;

use crate::etcd;
use crate::member_restart::MemberRestarts;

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
    identity.set_mark(Mark::OffEtcd).inspect_err(|error| tracing::warn!("{error}"))?;
    Ok(())
}

/// Has this control host's etcd member refuse every worker, once none has an account. Older releases
/// of etcd let any client with a certificate write any key, account or not.
pub(crate) async fn close_etcd(restarts: &MemberRestarts) -> Infallible {
    let attempt = || async {
        let MemberRestarts { identity, registry, .. } = restarts;
        if !identity.has_mark(Mark::EtcdClosed) {
            let access = registry.read(&Scope::Access).await?;
            let enrolments = access.enrolments().map(|(_, enrolment)| enrolment);
            ensure!(Enrolment::all_hosts_serve_workers(enrolments), "a control host is too old");
            let controls = access.enrolments().filter(|(_, it)| it.is_control).map(|(id, _)| id);
            let controls: Vec<_> = controls.collect();
            ensure!(
                !registry.has_accounts_besides(&controls).await?,
                "a worker still has an account"
            );
            etcd::close_to_workers(identity)?;
            tracing::info!("no worker uses etcd any more, so this host's member is closed to them");
        }
        restarts.restart_if_due().await
    };
    let log = |error: &anyhow::Error| {
        tracing::info!("this host's etcd member stays as it is for now: {error:#}")
    };
    retry::until_ok(retry::every(PROBE_INTERVAL), attempt, log).await;
    std::future::pending().await
}
