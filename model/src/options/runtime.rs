//! The options that say how a unit runs on its machine. Only the agent acts on them.

use super::health::HealthCheck;
use crate::inputs::artifact::Artifact;
use crate::inputs::file::FilePath;
use crate::inputs::secret::SecretUse;

/// What the agent does for a unit besides handing it to systemd, with specifiers expanded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuntimeOptions {
    /// `HealthCheck=` lists the probes that must all pass before the unit is ready.
    pub health_checks: Vec<HealthCheck>,
    /// `File=` names files and folders beside the unit file. The manifest has what was in them.
    pub files: Vec<FilePath>,
    /// `Artifact=` names what the machine downloads into the unit's folder.
    pub artifacts: Vec<Artifact>,
    /// `Secret=` names the unit's credentials, each once.
    pub secrets: Vec<SecretUse>,
    /// `Validate=` lists the shell commands that must accept a version before it is installed.
    pub validations: Vec<String>,
    pub on_file_change: OnFileChange,
}

/// What happens to a running unit when only its files change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFileChange {
    #[default]
    Restart,
    /// The files are switched under it, and it is reloaded.
    Reload,
}
