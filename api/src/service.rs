//! The service that every request ends in. Each subject's module adds its own methods to it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use fleet_link::SessionState;
use fleet_model::MachineId;
use fleet_pki::Identity;
use fleet_registry::{Registry, SharedCache, WatchSource};
use tokio::sync::watch;

use crate::daemon::Daemon;
use crate::directory::{self, Directory};
use crate::error::ApiError;

/// How long a request that arrives as the daemon starts waits for it to register.
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(5);

/// Answers requests from the registry.
#[derive(Clone)]
pub struct Service {
    pub(crate) registry: Registry,
    pub(crate) cache: SharedCache,
    /// Only a control host fills this in.
    pub(crate) directory: watch::Sender<Directory>,
    /// There is no daemon when the service runs inside a client that goes straight to etcd.
    pub(crate) daemon: Option<Arc<Daemon>>,
}

impl Service {
    /// Makes the service of a daemon.
    pub fn new(registry: Registry, daemon: Daemon) -> Self {
        Self { daemon: Some(Arc::new(daemon)), ..Self::without_daemon(registry) }
    }

    pub(crate) fn without_daemon(registry: Registry) -> Self {
        Self {
            cache: SharedCache::new(registry.clone()),
            directory: watch::Sender::default(),
            registry,
            daemon: None,
        }
    }

    /// The daemon's one cache of the cluster, which its engine uses too.
    pub fn cache(&self) -> &SharedCache {
        &self.cache
    }

    /// For the workers' streams, of which there are too many for each to have a watch on etcd.
    pub(crate) fn watch_source(&self) -> WatchSource {
        WatchSource::shared(self.registry.clone(), self.cache.clone())
    }

    /// The keys of this host, if it has joined with a token or founded the cluster.
    pub(crate) fn identity(&self) -> Option<&Identity> {
        self.daemon.as_ref()?.identity.as_ref()
    }

    /// Whether this daemon is on a worker, which cannot answer for the cluster.
    pub(crate) fn is_on_worker(&self) -> bool {
        self.identity().is_some_and(|identity| !identity.is_control())
    }

    /// Follows who has joined the cluster, so that a control host can serve workers.
    pub async fn follow_directory(&self) -> Infallible {
        directory::follow(&self.registry, &self.directory).await
    }

    /// Whether that is the machine which this daemon runs on.
    pub(crate) fn runs_on(&self, machine: &MachineId) -> bool {
        self.daemon.as_ref().is_some_and(|daemon| daemon.machine == *machine)
    }

    /// Returns the registry, unless this daemon is no part of the cluster.
    pub(crate) async fn joined_registry(&self) -> Result<&Registry, ApiError> {
        self.check_joined().await?;
        Ok(&self.registry)
    }

    /// Fails if this daemon is no part of the cluster. One that is starting is given a moment.
    pub(crate) async fn check_joined(&self) -> Result<(), ApiError> {
        let Some(daemon) = &self.daemon else { return Ok(()) };
        let mut session = daemon.session.clone();
        let first_attempt = session.wait_for(|state| *state != SessionState::Opening);
        let Ok(state) = tokio::time::timeout(REGISTRATION_TIMEOUT, first_attempt).await else {
            return Err(ApiError::StillJoining);
        };
        // A reload has closed the channel, so etcd itself must tell whether it can be reached.
        let Ok(state) = state else { return Ok(()) };
        let SessionState::Failed(cause) = &*state else { return Ok(()) };
        // The daemon must serve the commands that free space, or it could never register.
        if cause.cause().is_some_and(fleet_registry::Error::is_out_of_space) {
            return Ok(());
        }
        Err(ApiError::NotJoined(cause.clone()))
    }
}
