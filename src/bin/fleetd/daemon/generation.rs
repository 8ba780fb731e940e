//! Wires the daemon's parts together under one configuration.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fleet_agent::{Agent, Departure, Exit, Systemd, SystemdScope};
use fleet_api::{Daemon, PortState, Routes, Service};
use fleet_bootstrap::Renewal;
use fleet_client::{ControlHosts, WorkerLink};
use fleet_link::{
    ClusterLink, LinkError, Registration, Reports, SessionState, SessionStore, stay_registered,
};
use fleet_model::{MachineId, Rotation};
use fleet_pki::Identity;
use fleet_registry::{Registry, RegistryLink, SharedCache};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::signals::Signals;
use super::{dump, notify, registration, unconfigured};
use crate::config::Config;
use crate::{host, logging};

/// In a large cluster it takes seconds to finish a plan or to free the records. The workers' heartbeats
/// would go unserved meanwhile, so a daemon that exits waits no longer than this.
pub const LONGEST_CLEANUP: Duration = Duration::from_millis(500);

/// The daemon under one configuration, before it has been started.
///
/// Its channels exist from the beginning, so that the API can be served while the rest starts.
pub struct Generation {
    config: Config,
    registry: Registry,
    service: Service,
    /// The presence in it is filled in once the agent has been opened.
    registration: watch::Sender<Registration>,
    session: watch::Sender<SessionState>,
    reports: watch::Sender<Option<Reports>>,
    rotation: watch::Sender<Option<Rotation>>,
}

impl Generation {
    /// This does not connect to etcd, which need not be up yet.
    pub fn new(config: Config, port_state: watch::Receiver<PortState>) -> Result<Self> {
        let registry = Registry::new(config.etcd.clone());
        let provisional = registration::provisional(&config)?;
        let machine = provisional.id.clone();
        let registration = watch::Sender::new(provisional);
        let session = watch::Sender::default();
        let reports = watch::Sender::default();
        let rotation = watch::Sender::new(config.identity.as_ref().and_then(resume_rotation));
        let daemon = Daemon {
            machine,
            registration: registration.subscribe(),
            session: session.subscribe(),
            reports: reports.subscribe(),
            systemd_user: config.systemd_scope == SystemdScope::User,
            identity: config.identity.clone(),
            secret_keys: config.secret_keys.clone(),
            rotation: rotation.subscribe(),
            certificate_lifetime: config.certificate_lifetime,
            port_state,
            tls: config.api_tls.clone(),
            insecure_tcp: config.insecure_tcp,
            compacts_etcd: config.identity.is_some() || config.engine.compact_after.is_some(),
            persistent_directory: host::persistent_directory(&config)?,
            console_hosts: config.console_hosts.clone(),
            unit_history: watch::Sender::default(),
        };
        let service = Service::new(registry.clone(), daemon);
        Ok(Self { config, registry, service, registration, session, reports, rotation })
    }

    /// The API's routes under this configuration.
    pub fn routes(&self) -> Routes {
        Routes::new(self.service.clone(), self.config.token_limit)
    }

    /// Runs until the agent ends. After a reload, it returns the configuration to go on with.
    pub async fn run(self, signals: &mut Signals<'_>) -> Result<Option<Config>> {
        let config = &self.config;
        logging::set_verbose(config.verbose);
        config.log_warnings();
        let session = self.session.subscribe();

        let machine = self.registration.borrow().id.clone();
        let agent = open_agent(config, machine.clone(), self.reports.clone())?;
        let at_start = registration::complete(config, machine, &agent)?;
        self.registration.send_replace(at_start.clone());

        if let Some(identity) = config.identity.clone().filter(Identity::is_off_etcd) {
            let hosts = ControlHosts::new(identity);
            let link = WorkerLink {
                hosts: hosts.clone(),
                ttl: at_start.ttl,
                resync_interval: config.etcd.resync_interval,
                session,
            };
            return self.run_with(link, Some(hosts), agent, signals).await;
        }
        let link = RegistryLink {
            registry: self.registry.clone(),
            registration: at_start,
            session,
            secret_keys: config.secret_keys.clone(),
        };
        self.run_with(link, None, agent, signals).await
    }

    async fn run_with(
        self,
        link: impl ClusterLink + SessionStore,
        control_hosts: Option<ControlHosts>,
        agent: Agent,
        signals: &mut Signals<'_>,
    ) -> Result<Option<Config>> {
        let config = &self.config;
        let session = self.session.subscribe();
        let reports = self.reports.subscribe();
        let at_start = self.registration.borrow().clone();
        let mut tasks = Tasks {
            running: JoinSet::new(),
            config,
            registry: &self.registry,
            machine: &at_start.id,
            registration: self.registration.subscribe(),
            session: session.clone(),
        };
        let (exit, exit_receiver) = watch::channel(None);
        tasks.spawn_session(link.clone(), &agent, self.session)?;
        tasks.spawn_directory(self.service.clone());
        tasks.spawn_unit_history(self.service.clone());
        tasks.spawn_engine(self.service.cache().clone());
        tasks.spawn_revocation_sync(self.service);
        tasks.spawn_certificate_renewal(control_hosts, self.rotation);
        tasks.spawn_agent(agent, link.clone(), at_start.clone(), exit_receiver);

        let dump = || dump::state(&at_start, &session.borrow(), reports.borrow().as_ref());
        let mut reloaded = None;
        let departure = tokio::select! {
            Some(ended) = tasks.running.join_next() => {
                ended.context("a part of fleetd has crashed")??
            }
            never = notify::report_status(session.clone(), reports.clone()) => match never {},
            never = registration::follow_host(config, &self.registration) => match never {},
            never = signals.handle(config, &exit, &mut reloaded, dump) => match never {},
        };
        if reloaded.is_some() || departure == Departure::UnitsStopped {
            tasks.running.shutdown().await;
        } else if timeout(LONGEST_CLEANUP, tasks.running.shutdown()).await.is_err() {
            tracing::debug!("exiting before every task has ended");
        }
        if departure == Departure::UnitsStopped {
            leave_cluster(&link, &at_start).await;
        }
        Ok(reloaded)
    }
}

/// The parts of a running generation. Each has a task of its own, so that none can hold up another.
struct Tasks<'a> {
    /// Only two ever end: the agent when it is told to, and the session on a fatal error.
    running: JoinSet<Result<Departure, LinkError>>,
    config: &'a Config,
    registry: &'a Registry,
    machine: &'a MachineId,
    registration: watch::Receiver<Registration>,
    session: watch::Receiver<SessionState>,
}

impl Tasks<'_> {
    /// Keeps the machine registered, and tells the other parts through `session` whether it is.
    fn spawn_session(
        &mut self,
        link: impl SessionStore + Send + 'static,
        agent: &Agent,
        session: watch::Sender<SessionState>,
    ) -> Result<()> {
        let is_configured = self.config.has_own_etcd || self.config.identity.is_some();
        let may_found_cluster = is_configured || agent.has_had_assignments()?;
        let directory = host::persistent_directory(self.config)?;
        let registry = self.registry.clone();
        let registration = self.registration.clone();
        self.running.spawn(async move {
            if !may_found_cluster {
                unconfigured::wait_for_existing_cluster(&registry, &directory, &session).await;
            }
            Err(stay_registered(&link, &registration, &session).await)
        });
        Ok(())
    }

    fn is_control_host(&self) -> bool {
        self.config.identity.as_ref().is_some_and(Identity::is_control)
    }

    /// A control host keeps track of the workers that it may serve, and of what they are to run.
    fn spawn_directory(&mut self, service: Service) {
        if self.is_control_host() {
            let cache = service.cache().clone();
            self.running.spawn(async move { match cache.keep_whole().await {} });
            self.running.spawn(async move { match service.follow_directory().await {} });
        }
    }

    fn spawn_unit_history(&mut self, service: Service) {
        self.running.spawn(async move { match service.keep_unit_history().await {} });
    }

    /// A worker may not read credentials, and in a large cluster only the engines' hosts need to.
    fn spawn_revocation_sync(&mut self, service: Service) {
        if self.is_control_host() || !self.config.disable_engine {
            self.running.spawn(async move { match service.sync_revocations().await {} });
        }
    }

    /// Only a host that has joined has certificates of the cluster's own to renew.
    fn spawn_certificate_renewal(
        &mut self,
        control_hosts: Option<ControlHosts>,
        rotation: watch::Sender<Option<Rotation>>,
    ) {
        let Some(identity) = self.config.identity.clone() else { return };
        let renewal = Renewal {
            identity,
            registry: self.registry.clone(),
            machine: self.machine.clone(),
            member: self.registration.clone(),
            certificate_lifetime: self.config.certificate_lifetime,
            session: self.session.clone(),
            control_hosts,
            rotation,
        };
        self.running.spawn(async { match renewal.run().await {} });
    }

    /// The engine stands for election in each session, and leads for no longer than that lasts.
    fn spawn_engine(&mut self, cache: SharedCache) {
        if self.config.disable_engine {
            return;
        }
        let registry = self.registry.clone();
        let machine = self.machine.clone();
        let session = self.session.clone();
        let mut settings = self.config.engine;
        if self.config.identity.is_some() {
            settings.serves_workers_since = Some(Instant::now());
        }
        settings.is_hot_standby = self.is_control_host();
        self.running.spawn(async move {
            let run_engine =
                |id| fleet_engine::run(&registry, &cache, &machine, id, &session, settings);
            match SessionState::in_each_session(session.clone(), run_engine).await {}
        });
    }

    fn spawn_agent(
        &mut self,
        agent: Agent,
        link: impl ClusterLink,
        registration: Registration,
        exit: watch::Receiver<Option<Exit>>,
    ) {
        let scope = self.config.systemd_scope;
        let connect = move || Systemd::connect(scope);
        let running_agent = agent.run(connect, link, registration, exit);
        self.running.spawn(async { Ok(running_agent.await) });
    }
}

/// Finishes a replacement of keys that was cut short, and returns the step that the host last took.
fn resume_rotation(identity: &Identity) -> Option<Rotation> {
    let outcome = identity.finish_replacement().and_then(|()| identity.rotation());
    // The host then takes the cluster's present step again, which does no harm.
    outcome.inspect_err(|error| tracing::warn!("{error}")).ok().flatten()
}

fn open_agent(
    config: &Config,
    machine: MachineId,
    reports: watch::Sender<Option<Reports>>,
) -> Result<Agent> {
    let runtime = host::runtime_directories(config)?;
    let default_units_directory = runtime.root.join("fleet/units");
    let settings = fleet_agent::AgentSettings {
        machine,
        units_directory: config.units_directory.clone().unwrap_or(default_units_directory),
        state_directory: runtime.root.join("fleet/state"),
        lasting_directory: host::persistent_directory(config)?,
        runtime_directory: runtime.root.join("fleet"),
        cache_retention: config.cache_retention,
        links_directory: runtime.unit_links,
        program: host::program()?,
        systemd_scope: config.systemd_scope,
        resync_interval: config.etcd.resync_interval,
    };
    Ok(Agent::open(settings, reports)?)
}

/// Ends the session, so that the units which the agent has stopped are placed again at once.
async fn leave_cluster(link: &(impl ClusterLink + SessionStore), registration: &Registration) {
    let Some(session) = link.session().borrow().id() else { return };
    if let Err(error) = link.leave(registration, session).await {
        tracing::warn!("the cluster will notice only after agent_ttl that we have left: {error}");
    }
}
