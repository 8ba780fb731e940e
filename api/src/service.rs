//! What every operation starts from.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fleet_link::SessionState;
use fleet_link::{Registration, Reports};
use fleet_model::{DesiredState, MachineId, UnitName};
use fleet_pki::{Identity, ServerFiles};
use fleet_proto::v1 as pb;
use fleet_registry::{Records, Registry};
use tokio::sync::watch;

use crate::error::ApiError;

/// How long a request that arrives as the daemon starts waits for it to register.
const JOINING_WAIT: Duration = Duration::from_secs(5);

/// What the API knows of the daemon that it is part of.
pub struct Daemon {
    pub machine: MachineId,
    /// The machine as it is now. Its hostname and address may change while the daemon runs.
    pub member: watch::Receiver<Registration>,
    pub standing: watch::Receiver<SessionState>,
    pub reports: watch::Receiver<Option<Reports>>,
    pub systemd_user: bool,
    pub identity: Option<Identity>,
    /// Of those that it signs.
    pub certificate_lifetime: Duration,
    pub tls: Option<ServerFiles>,
    pub insecure_tcp: bool,
    /// Whether its settings see to it that etcd's history is compacted.
    pub compacts_etcd: bool,
    /// For what must outlast both a reboot and the loss of etcd's data.
    pub lasting_directory: PathBuf,
}

impl Daemon {
    /// Why the machine cannot be relied on to do as it is told, if it cannot.
    pub(crate) fn unreadiness(&self) -> Option<String> {
        match &*self.standing.borrow() {
            SessionState::Opening => Some("it has not registered yet".into()),
            SessionState::Failed(cause) => Some(cause.to_string()),
            member if member.is_out_of_touch() => {
                Some("its heartbeats are not getting through".into())
            }
            _ => self
                .reports
                .borrow()
                .as_ref()
                .map_or(Some("it has not read its orders yet".into()), |reports| {
                    reports.trouble.map(|trouble| trouble.to_string())
                }),
        }
    }
}

/// It holds no cluster state: an idle API costs the same however large the cluster is.
#[derive(Clone)]
pub struct Service {
    pub(crate) registry: Registry,
    /// Absent in a client that goes straight to etcd.
    pub(crate) daemon: Option<Arc<Daemon>>,
}

impl Service {
    pub fn new(registry: Registry, daemon: Daemon) -> Self {
        Self { registry, daemon: Some(Arc::new(daemon)) }
    }

    pub(crate) fn without_daemon(registry: Registry) -> Self {
        Self { registry, daemon: None }
    }

    pub(crate) fn identity(&self) -> Option<&Identity> {
        self.daemon.as_ref()?.identity.as_ref()
    }

    /// The registry, unless this daemon is no part of the cluster.
    pub(crate) async fn registry(&self) -> Result<&Registry, ApiError> {
        let Some(daemon) = &self.daemon else { return Ok(&self.registry) };
        let mut standing = daemon.standing.clone();
        let known = standing.wait_for(|standing| *standing != SessionState::Opening);
        let cause = match tokio::time::timeout(JOINING_WAIT, known).await {
            Ok(Ok(standing)) => match &*standing {
                // It must serve the commands that free space, or it could never register.
                SessionState::Failed(cause)
                    if !cause.cause().is_some_and(fleet_registry::Error::is_out_of_space) =>
                {
                    cause.to_string()
                }
                _ => return Ok(&self.registry),
            },
            // A reload has come between, so etcd itself must tell whether it can be reached.
            Ok(Err(_)) => return Ok(&self.registry),
            Err(_) => "etcd has not answered yet; check that etcd_servers names it".into(),
        };
        Err(ApiError::Unavailable(format!("fleetd has not joined the cluster: {cause}")))
    }
}

pub(crate) fn parse_names(names: &[String]) -> Result<BTreeSet<UnitName>, ApiError> {
    Ok(names.iter().map(|name| name.parse()).collect::<Result<_, _>>()?)
}

pub(crate) fn state(state: DesiredState) -> pb::State {
    match state {
        DesiredState::Inactive => pb::State::Inactive,
        DesiredState::Loaded => pb::State::Loaded,
        DesiredState::Launched => pb::State::Launched,
    }
}

pub(crate) fn parse_state(state: pb::State) -> Result<DesiredState, ApiError> {
    match state {
        pb::State::Inactive => Ok(DesiredState::Inactive),
        pb::State::Loaded => Ok(DesiredState::Loaded),
        pb::State::Launched => Ok(DesiredState::Launched),
        pb::State::Unspecified => Err(ApiError::Invalid("the state is unknown".into())),
    }
}

pub(crate) fn machine_ref(records: &Records, id: &MachineId) -> pb::MachineRef {
    let ip = records.presence(id).and_then(|presence| presence.public_ip);
    pb::MachineRef { id: id.to_string(), ip: ip.map(|ip| ip.to_string()).unwrap_or_default() }
}
