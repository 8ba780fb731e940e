//! Wires the parts together, and answers signals and systemd.

use std::path::Path;

use anyhow::{Context, Result};
use fleet_agent::{Agent, Departure, Systemd};
use fleet_api::{Daemon, Routes, Service};
use fleet_bootstrap::{PublicIp, Upkeep};
use fleet_link::{Registration, Reports, SessionState};
use fleet_model::{FeatureLevel, Presence};
use fleet_pki::Identity;
use fleet_registry::{Registry, RegistryLink};
use listenfd::ListenFd;
use sd_notify::NotifyState;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::config::Config;
use crate::signals::Signals;
use crate::{VERSION, host, logging, sockets, unconfigured};

/// Enough that a busy engine or agent leaves a thread for heartbeats, on any size of host.
const WORKER_THREADS: usize = 3;

pub fn run(config_file: Option<&Path>) -> Result<()> {
    // This edits the environment, so it comes before there are threads.
    let passed = ListenFd::from_env();
    let config = Config::load(config_file)?;
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(WORKER_THREADS).enable_all().build()?.block_on(async {
        let mut signals = Signals::listen(config_file)?;
        let mut listeners = sockets::open(passed, &host::api_socket(&config)?)?;
        if config.identity.is_some() {
            listeners.extend(sockets::open_secure().await);
        }
        let first = Link::new(config)?;
        let (routes, current_routes) = watch::channel(first.routes()?);
        let each_configuration = async {
            let mut link = first;
            while let Some(reloaded) = serve(link, &mut signals).await? {
                link = Link::new(reloaded)?;
                routes.send_replace(link.routes()?);
            }
            Ok(())
        };
        tokio::select! {
            biased;
            outcome = each_configuration => outcome,
            never = fleet_api::serve(current_routes, &listeners) => match never {},
        }
    })
}

/// The daemon's tie to the cluster under one configuration.
struct Link {
    config: Config,
    registry: Registry,
    /// The presence is filled in once the agent has been opened.
    member: watch::Sender<Registration>,
    standing: watch::Sender<SessionState>,
    reports: watch::Sender<Option<Reports>>,
}

impl Link {
    fn new(config: Config) -> Result<Self> {
        let presence = Presence { hostname: host::hostname()?, ..Presence::default() };
        let member = Registration { id: host::machine_id()?, presence, ttl: config.agent_ttl };
        Ok(Self {
            registry: Registry::new(config.etcd.clone()),
            member: watch::Sender::new(member),
            standing: watch::Sender::default(),
            reports: watch::Sender::default(),
            config,
        })
    }

    fn routes(&self) -> Result<Routes> {
        Ok(Routes::new(self.service()?, self.config.token_limit))
    }

    fn service(&self) -> Result<Service> {
        let config = &self.config;
        let daemon = Daemon {
            machine: host::machine_id()?,
            member: self.member.subscribe(),
            standing: self.standing.subscribe(),
            reports: self.reports.subscribe(),
            systemd_user: config.systemd_user,
            identity: config.identity.clone(),
            certificate_lifetime: config.certificate_lifetime,
            tls: config.api_tls.clone(),
            insecure_tcp: config.insecure_tcp,
            compacts_etcd: config.identity.is_some() || config.engine.compact_after.is_some(),
            lasting_directory: host::lasting_directory(config.systemd_user)?,
        };
        Ok(Service::new(self.registry.clone(), daemon))
    }
}

/// Runs under one configuration, and returns the next if there is one.
async fn serve(link: Link, signals: &mut Signals<'_>) -> Result<Option<Config>> {
    let service = link.service()?;
    let Link {
        ref config,
        registry,
        member: latest,
        standing: standing_sender,
        reports: reports_sender,
    } = link;
    let (standing, reports) = (standing_sender.subscribe(), reports_sender.subscribe());
    logging::set_verbose(config.verbose);
    config.remarks.iter().for_each(|remark| tracing::warn!("{remark}"));

    let (agent, member) = prepare(config, reports_sender)?;
    if let (Some(PublicIp::Recorded(old)), Some(new)) =
        (config.public_ip, member.presence.public_ip)
        && old != new
    {
        tracing::warn!(
            "this host no longer has public_ip={old}, so it is listed as {new}. To keep the old address, run `fleetd join` with --address"
        );
    }
    latest.send_replace(member.clone());

    let (exit, exit_receiver) = watch::channel(None);

    // Each part has a task of its own, so that none can hold up another.
    let mut parts = JoinSet::new();
    let is_configured = config.has_own_etcd || config.identity.is_some();
    let may_found = is_configured || agent.has_had_orders()?;
    let lasting_directory = host::lasting_directory(config.systemd_user)?;
    parts.spawn({
        let registry = registry.clone();
        let member = latest.subscribe();
        async move {
            if !may_found {
                unconfigured::await_existing_cluster(
                    &registry,
                    &lasting_directory,
                    &standing_sender,
                )
                .await;
            }
            Err(registry.stay_registered(&member, &standing_sender).await)
        }
    });
    // A worker may not read credentials, and in a large cluster only the engines' hosts need to.
    if !config.disable_engine || config.identity.as_ref().is_some_and(Identity::is_control) {
        parts.spawn(async move { match service.keep_revocations().await {} });
    }
    if let Some(identity) = config.identity.clone() {
        let upkeep = Upkeep {
            identity,
            registry: registry.clone(),
            machine: member.id.clone(),
            member: latest.subscribe(),
            certificate_lifetime: config.certificate_lifetime,
        };
        parts.spawn(async { match upkeep.run().await {} });
    }
    if !config.disable_engine {
        let (registry, standing, id) = (registry.clone(), standing.clone(), member.id.clone());
        let settings = config.engine;
        parts.spawn(async move {
            let lead = |lease| fleet_engine::run(&registry, &id, lease, &standing, settings);
            match SessionState::in_each_session(standing.clone(), lead).await {}
        });
    }

    let dump = || crate::dump::state(&member, &standing.borrow(), reports.borrow().as_ref());
    let user = config.systemd_user;
    let agent = agent.run(
        move || Systemd::connect(user),
        RegistryLink {
            registry: registry.clone(),
            registration: member.clone(),
            session: standing.clone(),
        },
        member.clone(),
        exit_receiver,
    );
    parts.spawn(async { Ok(agent.await) });

    let mut next = None;
    let departure = tokio::select! {
        Some(ended) = parts.join_next() => ended.context("a part of fleetd has crashed")??,
        never = tell_systemd(standing.clone(), reports.clone()) => match never {},
        never = host::follow(config, &latest) => match never {},
        never = signals.relay(config, &exit, &mut next, dump) => match never {},
    };
    parts.shutdown().await;
    let lease = standing.borrow().id();
    if let (Departure::UnitsStopped, Some(lease)) = (departure, lease)
        && let Err(error) = registry.leave(&member.id, lease).await
    {
        tracing::warn!("the cluster will notice only after agent_ttl that we have left: {error}");
    }
    Ok(next)
}

fn prepare(
    config: &Config,
    reports: watch::Sender<Option<Reports>>,
) -> Result<(Agent, Registration)> {
    let id = host::machine_id()?;
    let runtime = host::runtime(config.systemd_user)?;
    let agent = Agent::open(
        fleet_agent::Settings {
            machine: id.clone(),
            units_directory: config
                .units_directory
                .clone()
                .unwrap_or(runtime.root.join("fleet/units")),
            state_directory: runtime.root.join("fleet/state"),
            lasting_directory: host::lasting_directory(config.systemd_user)?,
            links_directory: runtime.unit_links,
            program: host::program()?,
            systemd_user: config.systemd_user,
            resync_interval: config.etcd.resync_interval,
        },
        reports,
    )?;
    let presence = Presence {
        hostname: host::hostname()?,
        public_ip: host::address(config),
        metadata: config.metadata.clone(),
        resources: host::resources(config.resources.clone())?,
        version: VERSION.to_owned(),
        instance: agent.instance()?,
        serves_logs: config.identity.is_some(),
        feature_level: FeatureLevel::CURRENT,
    };
    Ok((agent, Registration { id, presence, ttl: config.agent_ttl }))
}

/// Ready means that registering has been tried. An etcd outage must not hold up a host's boot.
async fn tell_systemd(
    mut standing: watch::Receiver<SessionState>,
    mut reports: watch::Receiver<Option<Reports>>,
) -> std::convert::Infallible {
    let mut told = String::new();
    loop {
        let trouble = reports.borrow_and_update().as_ref().and_then(|reports| reports.trouble);
        let (ready, status) = match &*standing.borrow_and_update() {
            SessionState::Opening => (None, "Registering".to_owned()),
            SessionState::Open { .. } => (
                Some(NotifyState::Ready),
                trouble.map_or("Registered".into(), |trouble| format!("Registered, but {trouble}")),
            ),
            SessionState::Failed(why) => (Some(NotifyState::Ready), why.to_string()),
        };
        if status != told {
            notify(&Vec::from_iter(ready.into_iter().chain([NotifyState::Status(&status)])));
            told = status;
        }
        tokio::select! {
            Ok(()) = standing.changed() => {}
            Ok(()) = reports.changed() => {}
            else => return std::future::pending().await,
        }
    }
}

fn notify(state: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(state) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
