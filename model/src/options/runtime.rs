//! The options that say how a unit runs on its machine. Only the agent acts on them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::health::HealthCheck;
use super::job::MoveAfter;
use crate::discovery::name::{ServiceName, ServiceOrUnit};
use crate::discovery::port::{PortName, PortRequest, Ports};
use crate::inputs::artifact::Artifact;
use crate::inputs::file::FilePath;
use crate::inputs::secret::{SecretName, SecretUse};

/// What the agent does for a unit besides handing it to systemd, with specifiers expanded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuntimeOptions {
    /// `HealthCheck=` lists the probes that must all pass before the unit is ready.
    pub health_checks: Vec<HealthCheck>,
    /// `File=` and `LiveFile=` name files and folders beside the unit file. The manifest has what was in them.
    pub files: Vec<FilePath>,
    /// `Artifact=` names what the machine downloads into the unit's folder.
    pub artifacts: Vec<Artifact>,
    /// `Secret=` names the unit's credentials, each once.
    pub secrets: Vec<SecretUse>,
    /// `PullSecret=` names the user and the password with which the unit's image is pulled.
    pub pull_secret: Option<SecretName>,
    /// `Validate=` lists the shell commands that must accept a version before it is installed.
    pub validations: Vec<String>,
    pub on_file_change: OnFileChange,
    pub on_unhealthy: OnUnhealthy,
    /// `MoveAfter=` says when the agent asks for the unit to be moved.
    pub move_after: Option<MoveAfter>,
    /// Few units have any of these, so they are boxed.
    pub discovery: Option<Box<DiscoveryOptions>>,
}

/// What a unit offers to others, and what it needs of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiscoveryOptions {
    pub ports: BTreeMap<PortName, PortRequest>,
    /// A unit with `Port=` or `Provides=` is an instance of this service.
    pub service: Option<ServiceName>,
    /// The unit can resolve these services, from `Uses=` and `WaitFor=`.
    pub uses: BTreeSet<ServiceName>,
    pub waits_for: BTreeSet<ServiceOrUnit>,
    /// These are the paths of the templates.
    pub live_files: BTreeSet<FilePath>,
    /// An instance serves for this long after its consumers have let go of it.
    pub stop_delay: Duration,
}

impl DiscoveryOptions {
    /// The options of a unit that has none. The delay covers a reload that returns before it has
    /// taken effect, and the requests that are under way.
    pub(crate) const NONE: &Self = &Self {
        ports: BTreeMap::new(),
        service: None,
        uses: BTreeSet::new(),
        waits_for: BTreeSet::new(),
        live_files: BTreeSet::new(),
        stop_delay: Duration::from_secs(2),
    };

    /// The numbers of the fixed ports, and of those that are among `allocated`.
    pub fn port_numbers(&self, allocated: &Ports) -> Ports {
        let number = |(name, request): (&PortName, &PortRequest)| match request {
            PortRequest::Fixed(number) => Some((name.clone(), *number)),
            PortRequest::Allocated => Some((name.clone(), *allocated.get(name)?)),
        };
        self.ports.iter().filter_map(number).collect()
    }
}

/// What happens to a running unit when only its files change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFileChange {
    #[default]
    Restart,
    /// The files are switched under it, and it is reloaded.
    Reload,
}

/// What happens to a unit whose health check keeps failing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnUnhealthy {
    /// It is only reported.
    #[default]
    Report,
    Restart,
}
