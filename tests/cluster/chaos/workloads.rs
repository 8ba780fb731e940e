//! The units that a chaos run starts: one kind for each type of unit, and for each way to fail.

use crate::fence::overlap_detector;
use crate::harness::{Cluster, SLEEP};

/// What a unit does once the cluster has settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Behaviour {
    /// It is active and ready.
    Stays,
    /// It is down, and must be reported so.
    Fails,
    /// It comes and goes, and must never be reported as ready.
    Crashes,
    /// It comes and goes, or has gone, and all is well.
    Ends,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Fenced,
    Rival,
    Slot,
    Global,
    Failing,
    Crashing,
    Oneshot,
    Socket,
    AcceptingSocket,
    Timer,
    Path,
    Mount,
    BrokenMount,
    Target,
    Slice,
}

/// Each kind, and how many of it may exist. There is always room for so many.
pub const KINDS: [(Kind, usize); 16] = [
    (Kind::Plain, 3),
    (Kind::Fenced, 6),
    (Kind::Rival, 4),
    (Kind::Slot, 3),
    (Kind::Global, 2),
    (Kind::Failing, 1),
    (Kind::Crashing, 1),
    (Kind::Oneshot, 1),
    (Kind::Socket, 2),
    (Kind::AcceptingSocket, 1),
    (Kind::Timer, 1),
    (Kind::Path, 1),
    (Kind::Mount, 1),
    (Kind::BrokenMount, 1),
    (Kind::Target, 1),
    (Kind::Slice, 1),
];

#[derive(Clone, Debug)]
pub struct Unit {
    pub name: String,
    pub behaviour: Behaviour,
    text: String,
}

/// Units that one command starts, and one destroys.
#[derive(Clone, Debug)]
pub struct Workload {
    pub kind: Kind,
    pub units: Vec<Unit>,
}

const INSTALL: &str = "[Install]\nWantedBy=multi-user.target\n";
const ONESHOT: &str = "[Service]\nType=oneshot\nExecStart=/bin/sleep 0.3\n";
const CRASHING: &str = "[Unit]\nStartLimitIntervalSec=0\n\
    [Service]\nRestart=always\nExecStart=/bin/sh -c 'sleep 2; exit 1'\n";

pub fn store_connection_template(c: &Cluster) {
    c.file("greet@", "[Service]\nStandardInput=socket\nExecStart=/bin/cat\n");
    c.ctl("submit greet@");
}

impl Workload {
    /// No number is used twice, so a write that lands late confuses no other workload.
    pub fn new(kind: Kind, n: usize) -> Self {
        use Behaviour::*;
        let unit =
            |name: String, behaviour, text: &str| Unit { name, behaviour, text: text.into() };
        let service = |prefix: &str, behaviour, text: &str| {
            unit(format!("{prefix}@{n}.service"), behaviour, text)
        };
        // Its lock is the kernel's proof that no two such units have run at the same time.
        let locking = |prefix: &str, lock: &str, options: &str| {
            service(prefix, Stays, &overlap_detector(lock, &format!("{options}\n{INSTALL}")))
        };
        let trigger = |prefix: &str, suffix: &str, text: &str| {
            let text = format!("{text}\n[X-Fleet]\nMachineOf={prefix}@%i.service\n");
            unit(format!("{prefix}@{n}.{suffix}"), Stays, &text)
        };
        let mount = |behaviour, what: &str| {
            let text = format!("[Mount]\n{what}\nWhere=/mnt/m{n}\n");
            unit(format!("mnt-m{n}.mount"), behaviour, &text)
        };
        let units = match kind {
            Kind::Plain => vec![service("plain", Stays, &format!("{SLEEP}{INSTALL}"))],
            Kind::Fenced => {
                let options = "TimeoutStopSec=8\n[X-Fleet]\nOnMachineLoss=fence";
                vec![locking("fenced", "/shared/%n.lock", options)]
            }
            Kind::Rival => {
                let options = "TimeoutStopSec=1\n[X-Fleet]\nConflicts=rival@*";
                vec![locking("rival", "/run/rival.lock", options)]
            }
            Kind::Slot => {
                let options = "TimeoutStopSec=1\n[X-Fleet]\nResources=slot=1";
                vec![locking("slot", "/run/slot.lock", options)]
            }
            Kind::Global => {
                let options = "TimeoutStopSec=1\n[X-Fleet]\nGlobal=true\nConflicts=global@*";
                vec![locking("global", "/run/global.lock", options)]
            }
            Kind::Failing => vec![service("failing", Fails, "[Service]\nExecStart=/bin/false\n")],
            Kind::Crashing => vec![service("crashing", Crashes, CRASHING)],
            Kind::Oneshot => vec![service("once", Ends, ONESHOT)],
            Kind::Socket => vec![
                service("api", Stays, SLEEP),
                trigger("api", "socket", "[Socket]\nListenStream=@%n"),
            ],
            Kind::AcceptingSocket => {
                let text = "[Socket]\nListenStream=@%n\nAccept=yes\n";
                vec![unit(format!("greet@{n}.socket"), Stays, text)]
            }
            Kind::Timer => vec![
                service("tick", Ends, ONESHOT),
                trigger(
                    "tick",
                    "timer",
                    "[Timer]\nOnCalendar=*:*:0/5\nAccuracySec=1\nPersistent=true",
                ),
            ],
            Kind::Path => vec![
                service("watch", Ends, ONESHOT),
                trigger("watch", "path", "[Path]\nPathChanged=/run/lab-reloads"),
            ],
            Kind::Mount => vec![mount(Stays, "What=tmpfs\nType=tmpfs")],
            Kind::BrokenMount => vec![mount(Fails, "What=/dev/absent")],
            Kind::Target => {
                vec![unit(format!("app{n}.target"), Stays, "[Unit]\nDescription=All\n")]
            }
            Kind::Slice => vec![unit(format!("app{n}.slice"), Stays, "[Slice]\nTasksMax=100\n")],
        };
        Self { kind, units }
    }

    pub fn write_files(&self, c: &Cluster) {
        for unit in &self.units {
            c.file(&unit.name, &unit.text);
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.units.iter().map(|unit| unit.name.as_str())
    }
}
