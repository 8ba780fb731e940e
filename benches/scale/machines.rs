//! A process that holds many machines. Each has the real agent, with its own files, connection and
//! lease, over a simulated systemd.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use fleet_agent::Agent;
use fleet_link::{Registration, SessionState};
use fleet_model::{MachineId, Presence};
use fleet_registry::{Registry, RegistryLink, Settings};
use tokio::io::AsyncReadExt;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::systemd::Simulated;
use crate::workload::{self, Host};

/// The default `agent_ttl`.
const TTL: Duration = Duration::from_secs(30);

/// It ends when its input does.
pub async fn run(etcd: &str, folder: &Path, numbers: Range<usize>) -> Result<()> {
    let shown = Targets::new()
        .with_default(Level::WARN)
        .with_target("fleet_registry::session::assignments", Level::DEBUG);
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().without_time())
        .with(shown)
        .init();
    let mut parts = JoinSet::new();
    for host in workload::hosts(numbers.end).into_iter().skip(numbers.start) {
        boot(host, etcd, folder, &mut parts)?;
    }
    let mut input = tokio::io::stdin();
    tokio::select! {
        Some(ended) = parts.join_next() => bail!("a machine has ended: {}", ended?),
        _ = input.read_u8() => Ok(()),
    }
}

fn boot(host: Host, etcd: &str, folder: &Path, parts: &mut JoinSet<String>) -> Result<()> {
    let (id, folder): (MachineId, _) = (host.id.parse()?, folder.join(&host.id));
    let settings = Settings { endpoints: vec![etcd.into()], ..Settings::default() };
    let links = folder.join("links");
    let agent = Agent::open(
        fleet_agent::Settings {
            machine: id.clone(),
            units_directory: folder.join("units"),
            state_directory: folder.join("state"),
            lasting_directory: folder.join("lasting"),
            links_directory: links.clone(),
            program: "fleetd".into(),
            resync_interval: settings.resync_interval,
            systemd_user: false,
        },
        watch::Sender::default(),
    )?;
    let presence = Presence {
        hostname: id.short().to_owned(),
        metadata: host.metadata.into_iter().map(|(key, value)| (key.into(), value)).collect(),
        resources: host.resources.parse()?,
        instance: agent.instance()?,
        ..Presence::default()
    };
    let (registry, member) =
        (Registry::new(settings), Registration { id: id.clone(), presence, ttl: TTL });
    let (standing, exit) = (watch::Sender::<SessionState>::default(), watch::Sender::default());
    let connect = move || std::future::ready(Ok(Simulated::connect(id.clone(), links.clone())));
    let agent = agent.run(
        connect,
        RegistryLink {
            registry: registry.clone(),
            registration: member.clone(),
            session: standing.subscribe(),
        },
        member.clone(),
        exit.subscribe(),
    );
    parts.spawn(async move { format!("{:?}", agent.await) });
    let (_, member) = watch::channel(member);
    parts.spawn(async move { registry.stay_registered(&member, &standing).await.to_string() });
    Ok(())
}
