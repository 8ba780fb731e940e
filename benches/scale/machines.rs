//! A process that holds many machines. Each has the real agent, with its own files, certificate, TLS
//! connection and session, over a simulated systemd.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use fleet_agent::manager::JobKind;
use fleet_agent::{Agent, AgentSettings, SimulatedSystemd, SystemdScope};
use fleet_client::{Client, Config, ControlHosts, Pem, Tls, WorkerLink};
use fleet_link::{Registration, SessionState, stay_registered};
use fleet_model::{FeatureLevel, MachineId, Presence};
use fleet_pki::{Identity, JoinToken, api_url};
use fleet_proto::v1::EnrolRequest;
use fleet_registry::EtcdSettings;
use futures_util::stream::{self, FuturesUnordered, StreamExt, TryStreamExt};
use tokio::io::AsyncReadExt;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::workload::{self, Host};

/// The first word of the line that is printed when a unit starts.
pub const STARTED: &str = "started";
/// The same when one stops.
pub const STOPPED: &str = "stopped";
const JOINS_AT_ONCE: usize = 8;
const AGENTS_NICENESS: i32 = 0;
const DEFAULT_TTL_SECONDS: u64 = 30;
const JOIN_TIMEOUT: Duration = Duration::from_secs(60);

/// The simulated machines' `agent_ttl`.
pub fn ttl() -> Result<Duration> {
    let seconds = std::env::var("BENCH_AGENT_TTL").map_or(Ok(DEFAULT_TTL_SECONDS), |it| it.parse());
    Ok(Duration::from_secs(seconds?))
}

/// It ends when its input does.
pub async fn run(token: &JoinToken, folder: &Path, numbers: Range<usize>) -> Result<()> {
    let shown = Targets::new()
        .with_default(Level::WARN)
        .with_target("fleet_client::worker::assignments", Level::DEBUG);
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().without_time())
        .with(shown)
        .init();
    let agents = start_agents_thread()?;
    let hosts = workload::hosts(numbers.end).into_iter().skip(numbers.start);
    let booting = stream::iter(hosts).map(|host| boot(host, token, folder, &agents));
    let booted: Vec<_> = booting.buffer_unordered(JOINS_AT_ONCE).try_collect().await?;
    let mut parts: FuturesUnordered<_> = booted.into_iter().flatten().collect();
    let mut input = tokio::io::stdin();
    tokio::select! {
        Some(ended) = parts.next() => bail!("a machine has ended: {}", ended?),
        _ = input.read_u8() => Ok(()),
    }
}

/// On a real host, a heartbeat waits for no agent. Here a thousand agents take turns, so they get a
/// thread of their own, with a lower priority than the connections and the control hosts have.
fn start_agents_thread() -> Result<Handle> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::spawn(move || {
        if let Err(error) = rustix::process::setpriority_process(None, AGENTS_NICENESS) {
            println!("the agents keep the priority of their heartbeats: {error}");
        }
        runtime.block_on(std::future::pending::<()>());
    });
    Ok(handle)
}

/// Starts one machine's agent and session. Each gives its reason if it ever ends.
async fn boot(
    host: Host,
    token: &JoinToken,
    folder: &Path,
    agents: &Handle,
) -> Result<[JoinHandle<String>; 2]> {
    let id: MachineId = host.id.parse()?;
    let folder = folder.join(&host.id);
    let resync_interval = EtcdSettings::default().resync_interval;
    let agent_settings = AgentSettings {
        machine: id.clone(),
        units_directory: folder.join("units"),
        state_directory: folder.join("state"),
        lasting_directory: folder.join("lasting"),
        runtime_directory: folder.join("run"),
        cache_retention: resync_interval,
        links_directory: folder.join("links"),
        program: "fleetd".into(),
        resync_interval,
        systemd_scope: SystemdScope::System,
    };
    let systemd = announcing_systemd(id.clone(), agent_settings.links_directory.clone());
    let agent = Agent::open(agent_settings, watch::Sender::default())?;

    let presence = Presence {
        hostname: id.short().to_owned(),
        metadata: host.metadata.into_iter().map(|(key, value)| (key.into(), value)).collect(),
        resources: host.resources.parse()?,
        instance: agent.instance()?,
        is_worker: true,
        feature_level: FeatureLevel::CURRENT,
        ..Presence::default()
    };
    let ttl = ttl()?;
    let registration = Registration { id, presence, ttl };
    let session = watch::Sender::<SessionState>::default();
    let hosts = ControlHosts::new(join(token, &registration.id, &folder).await?);
    let link = WorkerLink { hosts, ttl, resync_interval, session: session.subscribe() };

    let connect = move || std::future::ready(Ok(systemd.connect()));
    let (_, never_exit) = watch::channel(None);
    let running = agent.run(connect, link.clone(), registration.clone(), never_exit);
    let agent = agents.spawn(async move { format!("{:?}", running.await) });
    let (_, registration) = watch::channel(registration);
    let session = async move { stay_registered(&link, &registration, &session).await.to_string() };
    Ok([agent, tokio::spawn(session)])
}

/// Gets a worker its certificate, as `fleetd join` would.
async fn join(token: &JoinToken, machine: &MachineId, folder: &Path) -> Result<Identity> {
    let identity = Identity(folder.join("identity"));
    let mut controls = token.controls.clone();
    fastrand::shuffle(&mut controls);
    identity.store_controls(&controls)?;
    identity.store_trusted(std::slice::from_ref(&token.authority))?;

    let tls = Tls { authority: Some(Pem::File(identity.authority_file())), ..Tls::default() };
    let client = Client::new(&Config::new(api_url(controls[0]), tls, JOIN_TIMEOUT))?;
    let request = EnrolRequest {
        token: token.secret.clone(),
        machine: machine.to_string(),
        signing_request: identity.signing_request()?,
        address: "10.77.0.254".into(),
        hostname: machine.short().into(),
        feature_level: FeatureLevel::CURRENT.number(),
        ..EnrolRequest::default()
    };
    identity.store_certificate(&client.enrol(request).await?.certificate)?;
    Ok(identity)
}

/// A simulated systemd that prints each start and stop, which is how the benchmark times them.
fn announcing_systemd(machine: MachineId, links: PathBuf) -> SimulatedSystemd {
    SimulatedSystemd::new(links, move |kind, unit| {
        let word = if kind == JobKind::Start { STARTED } else { STOPPED };
        println!("{word} {unit} {machine}");
    })
}
