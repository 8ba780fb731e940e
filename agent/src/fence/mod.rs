//! `OnMachineLoss=fence`: a lock in etcd, and a guard in systemd that ends the unit before the
//! lock can pass to another machine. docs/guarantees.md has the timing argument.

pub mod guard;
mod keeper;
mod permit;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Instant;

use fleet_model::{MachineId, UnitName, UnitSpec};
use tokio::sync::watch;

use crate::Settings;
use crate::desired::Desired;
use crate::local::Local;
pub(crate) use keeper::keep;

pub(crate) const GUARD: &str = "fleet-fence.service";

/// What the agent and the keeper tell each other. It is one value so that each can read the
/// other's half and write its own in one step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fences {
    /// From the agent: the locks that it needs.
    pub asked: BTreeSet<UnitName>,
    /// From the agent: the units that are installed, or that it may be installing.
    pub in_use: BTreeSet<UnitName>,
    /// The rest is from the keeper.
    pub held: BTreeSet<UnitName>,
    pub denied: BTreeMap<UnitName, Option<MachineId>>,
    /// When the guard's permit ends.
    pub permitted_until: Option<Instant>,
    pub trips: u64,
}

impl Fences {
    pub fn allows(&self, name: &UnitName) -> bool {
        self.held.contains(name) && self.permitted_until.is_some()
    }
}

/// Tells the keeper what the agent needs, and takes what the agent may do from it.
pub(crate) fn exchange(shared: &watch::Sender<Fences>, desired: &Desired, local: &mut Local) {
    let fenced = |spec: &UnitSpec| spec.is_fenced().then(|| spec.name.clone());
    let installed: BTreeSet<_> = local.installed.values().filter_map(|u| fenced(&u.spec)).collect();
    let wanted: BTreeSet<_> = desired.wanted.values().filter_map(|u| fenced(&u.spec)).collect();
    shared.send_if_modified(|fences| {
        let mine = (&installed | &wanted, &installed | &(&wanted & &fences.held));
        let changed = (&fences.asked, &fences.in_use) != (&mine.0, &mine.1);
        (fences.asked, fences.in_use) = mine;
        local.fences = fences.clone();
        changed
    });
    local.fences.permitted_until.take_if(|until| *until <= Instant::now());
}

pub(crate) fn folder(settings: &Settings) -> PathBuf {
    settings.state_directory.join("fence")
}

/// The guard has no `Restart=`, as a restart would spread to the units that are bound to it. It has
/// no default dependencies, as at shutdown it must outlast fenced sockets and mounts.
pub(crate) fn guard_unit(settings: &Settings) -> String {
    let quoted = |path: &PathBuf| format!("{:?}", path.to_string_lossy().replace('%', "%%"));
    let (program, folder) = (quoted(&settings.program), quoted(&folder(settings)));
    let user = if settings.systemd_user { " --user" } else { "" };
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

/// Binds a fenced unit to the guard, and makes a stop end all its processes.
pub(crate) fn drop_in(spec: &UnitSpec) -> String {
    let mut text = format!("[Unit]\nBindsTo={GUARD}\nAfter={GUARD}\n");
    if spec.name.unit_type() == "service" {
        text += "\n[Service]\nSendSIGKILL=yes\n";
        text += if spec.spares_processes() { "KillMode=mixed\n" } else { "" };
    }
    text
}
