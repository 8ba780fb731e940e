//! What the API knows of the daemon that it is part of.

use std::path::PathBuf;
use std::time::Duration;

use fleet_client::SecretKeys;
use fleet_link::{Registration, Reports, SessionState};
use fleet_model::{MachineId, Rotation, UnitName};
use fleet_pki::{API_PORT, Identity, ServerFiles};
use tokio::sync::watch;

use crate::error::ApiError;
use crate::unit_history::UnitHistory;

/// Whether the daemon can have the port on which the cluster's other hosts reach it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PortState {
    /// It listens there, or has no need to.
    Usable,
    /// Another program has the port.
    Blocked,
}

/// The daemon's settings, and the live state of its session and its agent.
pub struct Daemon {
    /// The machine that the daemon runs on.
    pub machine: MachineId,
    /// The machine as it is now. Its hostname and address may change while the daemon runs.
    pub registration: watch::Receiver<Registration>,
    /// Whether the machine is registered in the cluster.
    pub session: watch::Receiver<SessionState>,
    /// What the agent reports. There is nothing until it has read its assignments.
    pub reports: watch::Receiver<Option<Reports>>,
    /// Whether units run in a user's systemd, and not in the system's.
    pub systemd_user: bool,
    /// The host's keys, if it has joined with a token or founded the cluster.
    pub identity: Option<Identity>,
    /// The keys that encrypt secrets.
    pub secret_keys: SecretKeys,
    /// The rotation whose step this host has last taken.
    pub rotation: watch::Receiver<Option<Rotation>>,
    /// The lifetime of the certificates that this daemon signs.
    pub certificate_lifetime: Duration,
    /// Whether other hosts can reach the API.
    pub port_state: watch::Receiver<PortState>,
    /// The files with which the API answers in TLS.
    pub tls: Option<ServerFiles>,
    /// Whether the TCP sockets of `fleet.socket` let anyone in.
    pub insecure_tcp: bool,
    /// Whether the daemon's settings see to it that etcd's history is compacted.
    pub compacts_etcd: bool,
    /// The directory for what must outlast both a reboot and the loss of etcd's data.
    pub persistent_directory: PathBuf,
    /// The names by which browsers may reach the console, besides the host's own.
    pub console_hosts: Vec<String>,
    /// It is empty at first, and [`Service::keep_unit_history`](crate::Service) fills it.
    pub unit_history: watch::Sender<UnitHistory>,
}

impl Daemon {
    /// The cluster's units that are on this machine.
    pub(crate) fn installed_units(&self) -> Vec<UnitName> {
        let reports = self.reports.borrow();
        let statuses = reports.iter().flat_map(|reports| &reports.units);
        let installed = statuses.filter(|(_, status)| status.installed.is_some());
        installed.map(|(name, _)| name.clone()).collect()
    }

    /// The host's own units are none of a caller's business.
    pub(crate) fn require_installed(&self, unit: &UnitName) -> Result<(), ApiError> {
        if self.installed_units().contains(unit) {
            return Ok(());
        }
        let machine = self.machine.short();
        Err(ApiError::NotFound(format!("machine {machine} does not have {unit} from this cluster")))
    }

    /// Says why the machine cannot be relied on to do its part, if it cannot.
    pub(crate) fn not_ready_reason(&self) -> Option<String> {
        if *self.port_state.borrow() == PortState::Blocked {
            return Some(format!(
                "it cannot listen on port {API_PORT}, so no other host reaches it"
            ));
        }
        match &*self.session.borrow() {
            SessionState::Opening => return Some("it has not registered yet".into()),
            SessionState::Failed(cause) => return Some(cause.to_string()),
            open if open.is_out_of_touch() => {
                return Some("its heartbeats are not getting through".into());
            }
            SessionState::Open { .. } => {}
        }
        match &*self.reports.borrow() {
            None => Some("it has not read its orders yet".into()),
            Some(reports) => reports.condition.map(|condition| condition.to_string()),
        }
    }
}
