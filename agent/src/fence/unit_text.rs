//! The guard's unit file, and the options that bind a fenced unit to it.

use std::path::Path;

use fleet_model::UnitSpec;

use crate::names;
use crate::settings::{AgentSettings, SystemdScope};

/// The guard's name in systemd.
pub(crate) const GUARD_UNIT: &str = "fleet-fence.service";

/// The guard has no `Restart=`, as a restart would spread to the units that are bound to it. It has
/// no default dependencies, as at shutdown it must outlast fenced sockets and mounts.
pub(crate) fn guard_unit(settings: &AgentSettings) -> String {
    let program = quoted(&settings.program);
    let folder = quoted(&settings.fence_directory());
    let user = match settings.systemd_scope {
        SystemdScope::System => "",
        SystemdScope::User => " --user",
    };
    format!(
        "[Unit]\n\
         Description=Stops fenced fleet units before this machine's lease can end\n\
         StartLimitIntervalSec=0\n\
         DefaultDependencies=no\n\
         Conflicts=shutdown.target\n\
         Before=shutdown.target\n\
         \n\
         [Service]\n\
         Type=notify\n\
         ExecStart={program} fence-watch {folder}\n\
         ExecStopPost={program} fence-enforce {folder}{user}\n\
         WatchdogSec=10\n\
         WatchdogSignal=SIGKILL\n\
         TimeoutStopSec=infinity\n\
         OOMScoreAdjust=-1000\n\
         CPUWeight=1000\n"
    )
}

/// The path as one word of a command line, with no specifier in it.
fn quoted(path: &Path) -> String {
    format!("{:?}", path.to_string_lossy().replace('%', "%%"))
}

/// Binds a fenced unit to the guard, and makes a stop end all its processes.
pub(crate) fn binding_options(spec: &UnitSpec) -> String {
    let mut text = format!("[Unit]\nBindsTo={GUARD_UNIT}\nAfter={GUARD_UNIT}\n");
    if names::is_service(&spec.name) {
        text += "\n[Service]\nSendSIGKILL=yes\n";
        if spec.spares_processes() {
            text += "KillMode=mixed\n";
        }
    }
    text
}
