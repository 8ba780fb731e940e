//! Makes what the machine registers with, and keeps it the same as the host.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use fleet_agent::Agent;
use fleet_bootstrap::PublicIp;
use fleet_link::Registration;
use fleet_model::{FeatureLevel, MachineId, Presence};
use fleet_pki::Identity;
use tokio::sync::watch;

use crate::args::VERSION;
use crate::config::Config;
use crate::host;

/// How often the hostname and the address are read again.
const POLL_INTERVAL: Duration = Duration::from_secs(5);

/// Just enough for the API to name this host, until the agent has been opened. It is never stored.
pub fn provisional(config: &Config) -> Result<Registration> {
    let presence = Presence { hostname: host::hostname()?, ..Presence::default() };
    Ok(Registration { id: host::machine_id()?, presence, ttl: config.agent_ttl })
}

/// The registration to store.
pub fn complete(config: &Config, id: MachineId, agent: &Agent) -> Result<Registration> {
    let presence = Presence {
        hostname: host::hostname()?,
        public_ip: host::address(config),
        metadata: config.metadata.clone(),
        resources: host::resources(config)?,
        version: VERSION.to_owned(),
        instance: agent.instance()?,
        podman: agent.podman_version(),
        serves_logs: config.identity.is_some(),
        is_worker: config.identity.as_ref().is_some_and(Identity::is_off_etcd),
        feature_level: FeatureLevel::CURRENT,
    };
    if let Some(PublicIp::Recorded(old)) = config.public_ip
        && let Some(new) = presence.public_ip
        && old != new
    {
        tracing::warn!(
            "this host no longer has public_ip={old}, so it is listed as {new}. To keep the old address, run `fleetd join` with --address"
        );
    }
    Ok(Registration { id, presence, ttl: config.agent_ttl })
}

/// Keeps the hostname and the address in `registration` equal to the host's. Only a change wakes the
/// tasks that watch it, so a host that stays as it is writes nothing to etcd.
pub async fn follow_host(
    config: &Config,
    registration: &watch::Sender<Registration>,
) -> Infallible {
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let registered = registration.borrow().presence.clone();
        let mut current = registered.clone();
        match host::hostname() {
            Ok(hostname) => current.hostname = hostname,
            Err(error) => tracing::warn!("{error:#}"),
        }
        // A host that has no route for a moment is most likely to get the same address back.
        current.public_ip = host::address(config).or(registered.public_ip);
        if current != registered {
            let address = current.public_ip.map_or("no address".into(), |ip| ip.to_string());
            tracing::info!("this machine is now {} at {address}", current.hostname);
            registration.send_modify(|registration| registration.presence = current);
        }
    }
}
