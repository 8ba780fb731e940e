//! What the daemon's configuration tells the agent.

use std::path::PathBuf;
use std::time::Duration;

use fleet_model::MachineId;

/// The settings of one agent. They hold for as long as it runs.
#[derive(Clone, Debug)]
pub struct AgentSettings {
    /// The machine that the agent runs on.
    pub machine: MachineId,
    /// Where the agent writes unit files.
    pub units_directory: PathBuf,
    /// Where the agent keeps state that outlives the daemon, but not a reboot.
    pub state_directory: PathBuf,
    /// Where the agent keeps what must outlast a reboot, such as units' files.
    pub lasting_directory: PathBuf,
    /// `/run/fleet`, or a user's own. Units find their files and secrets below it.
    pub runtime_directory: PathBuf,
    /// How long a file or an artifact stays cached once nothing needs it.
    pub cache_retention: Duration,
    /// Where systemd looks for runtime units.
    pub links_directory: PathBuf,
    /// The path of this program, which the fence's guard runs.
    pub program: PathBuf,
    /// Which systemd the agent drives.
    pub systemd_scope: SystemdScope,
    /// How often the agent looks at every unit again, in case it has missed an event.
    pub resync_interval: Duration,
}

/// A host has one systemd for the system, and may have one for each user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SystemdScope {
    System,
    /// The systemd of the user that the daemon runs as.
    User,
}

impl SystemdScope {
    /// The scope that a switch such as `--user` selects.
    pub fn user_if(is_user: bool) -> Self {
        if is_user { Self::User } else { Self::System }
    }
}

impl AgentSettings {
    /// The folder through which the daemon and the fence's guard talk.
    pub(crate) fn fence_directory(&self) -> PathBuf {
        self.state_directory.join("fence")
    }
}
