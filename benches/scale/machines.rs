//! A process that holds many machines. Each has the real agent, with its own files, connection and
//! lease, over a simulated systemd.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use fleet_agent::manager::JobKind;
use fleet_agent::{Agent, AgentSettings, SimulatedSystemd, SystemdScope};
use fleet_link::{Registration, SessionState, stay_registered};
use fleet_model::{MachineId, Presence};
use fleet_registry::{EtcdSettings, Registry, RegistryLink};
use tokio::io::AsyncReadExt;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::workload::{self, Host};

/// The first word of the line that is printed when a unit starts.
pub const STARTED: &str = "started";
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

/// Starts one machine's agent and session. Each gives its reason to `parts` if it ever ends.
fn boot(host: Host, etcd: &str, folder: &Path, parts: &mut JoinSet<String>) -> Result<()> {
    let id: MachineId = host.id.parse()?;
    let folder = folder.join(&host.id);
    let etcd_settings = EtcdSettings { endpoints: vec![etcd.into()], ..EtcdSettings::default() };
    let agent_settings = AgentSettings {
        machine: id.clone(),
        units_directory: folder.join("units"),
        state_directory: folder.join("state"),
        lasting_directory: folder.join("lasting"),
        links_directory: folder.join("links"),
        program: "fleetd".into(),
        resync_interval: etcd_settings.resync_interval,
        systemd_scope: SystemdScope::System,
    };
    let systemd = announcing_systemd(id.clone(), agent_settings.links_directory.clone());
    let agent = Agent::open(agent_settings, watch::Sender::default())?;

    let presence = Presence {
        hostname: id.short().to_owned(),
        metadata: host.metadata.into_iter().map(|(key, value)| (key.into(), value)).collect(),
        resources: host.resources.parse()?,
        instance: agent.instance()?,
        ..Presence::default()
    };
    let registration = Registration { id, presence, ttl: TTL };
    let registry = Registry::new(etcd_settings);
    let session = watch::Sender::<SessionState>::default();
    let link =
        RegistryLink { registry, registration: registration.clone(), session: session.subscribe() };

    let connect = move || std::future::ready(Ok(systemd.connect()));
    let (_, never_exit) = watch::channel(None);
    let running = agent.run(connect, link.clone(), registration.clone(), never_exit);
    parts.spawn(async move { format!("{:?}", running.await) });
    let (_, registration) = watch::channel(registration);
    parts.spawn(async move { stay_registered(&link, &registration, &session).await.to_string() });
    Ok(())
}

/// A simulated systemd that prints each start, which is how the benchmark times them.
fn announcing_systemd(machine: MachineId, links: PathBuf) -> SimulatedSystemd {
    SimulatedSystemd::new(links, move |kind, unit| {
        if kind == JobKind::Start {
            println!("{STARTED} {unit} {machine}");
        }
    })
}
