//! A process that holds many machines. Each has the real agent, with its own files, connection and
//! lease, over a simulated systemd.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use fleet_agent::manager::JobKind;
use fleet_agent::{Agent, AgentSettings, SimulatedSystemd, SystemdScope};
use fleet_client::{Client, Config, ControlHosts, Pem, Tls, WorkerLink};
use fleet_link::{ClusterLink, Registration, SessionState, SessionStore, stay_registered};
use fleet_model::{FeatureLevel, MachineId, Presence};
use fleet_pki::{Identity, JoinToken, api_url};
use fleet_proto::v1::EnrolRequest;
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
/// The same when one stops.
pub const STOPPED: &str = "stopped";
/// The default `agent_ttl`.
const TTL: Duration = Duration::from_secs(30);

/// How the machines reach the cluster.
#[derive(Clone, Copy)]
pub enum Way<'a> {
    /// Straight to the etcd at this URL.
    Etcd(&'a str),
    /// As workers, which join with this token.
    Worker(&'a JoinToken),
}

/// It ends when its input does.
pub async fn run(way: Way<'_>, folder: &Path, numbers: Range<usize>) -> Result<()> {
    let shown = Targets::new()
        .with_default(Level::WARN)
        .with_target("fleet_registry::session::assignments", Level::DEBUG);
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().without_time())
        .with(shown)
        .init();
    let mut parts = JoinSet::new();
    for host in workload::hosts(numbers.end).into_iter().skip(numbers.start) {
        boot(host, way, folder, &mut parts).await?;
    }
    let mut input = tokio::io::stdin();
    tokio::select! {
        Some(ended) = parts.join_next() => bail!("a machine has ended: {}", ended?),
        _ = input.read_u8() => Ok(()),
    }
}

/// Starts one machine's agent and session. Each gives its reason to `parts` if it ever ends.
async fn boot(host: Host, way: Way<'_>, folder: &Path, parts: &mut JoinSet<String>) -> Result<()> {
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
        ..Presence::default()
    };
    let registration = Registration { id, presence, ttl: TTL };
    let session = watch::Sender::<SessionState>::default();
    let state = session.subscribe();
    let machine = Machine { agent, systemd, registration: registration.clone(), session };
    match way {
        Way::Etcd(url) => {
            let registry = Registry::new(EtcdSettings {
                endpoints: vec![url.into()],
                ..EtcdSettings::default()
            });
            let secret_keys = fleet_client::SecretKeys::FromOperator(folder.join("secret.key"));
            machine
                .start(RegistryLink { registry, registration, session: state, secret_keys }, parts);
        }
        Way::Worker(token) => {
            let identity = join(token, &registration.id, &folder).await?;
            let hosts = ControlHosts::new(identity);
            machine.start(WorkerLink { hosts, ttl: TTL, resync_interval, session: state }, parts);
        }
    }
    Ok(())
}

struct Machine {
    agent: Agent,
    systemd: SimulatedSystemd,
    registration: Registration,
    session: watch::Sender<SessionState>,
}

impl Machine {
    fn start(self, link: impl ClusterLink + SessionStore, parts: &mut JoinSet<String>) {
        let Self { agent, systemd, registration, session } = self;
        let connect = move || std::future::ready(Ok(systemd.connect()));
        let (_, never_exit) = watch::channel(None);
        let running = agent.run(connect, link.clone(), registration.clone(), never_exit);
        parts.spawn(async move { format!("{:?}", running.await) });
        let (_, registration) = watch::channel(registration);
        parts.spawn(
            async move { stay_registered(&link, &registration, &session).await.to_string() },
        );
    }
}

/// Gets a worker its certificate, as `fleetd join` would.
async fn join(token: &JoinToken, machine: &MachineId, folder: &Path) -> Result<Identity> {
    let identity = Identity(folder.join("identity"));
    let mut controls = token.controls.clone();
    fastrand::shuffle(&mut controls);
    identity.store_controls(&controls)?;
    identity.store_trusted(std::slice::from_ref(&token.authority))?;

    let tls = Tls { authority: Some(Pem::File(identity.authority_file())), ..Tls::default() };
    let client = Client::new(&Config::new(api_url(controls[0]), tls, TTL))?;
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
