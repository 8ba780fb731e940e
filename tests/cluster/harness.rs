//! [`Cluster`] wraps the lab in the terms that tests use. Anything unexpected fails the test.
//!
//! Hosts are numbered from 1, as their names and machine IDs are. Unit names may leave out
//! `.service`. Arguments for fleetctl and etcdctl are one string, which is split at blanks.

use std::cell::RefCell;
use std::fmt::{Debug, Display};
use std::io::Write;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Once;

use anyhow::ensure;
use fleet_lab::{Blueprint, Finished, Host, Lab, Transcript, eventually, finish};
use fleet_model::UnitName;

/// The default `etcd_key_prefix`.
pub const PREFIX: &str = "/_coreos.com/fleet/";
/// The hosts' `agent_ttl`. It is long enough for a busy machine's heartbeats, and short enough to
/// wait out.
pub const TTL_SECONDS: u64 = 5;
/// A service that runs until it is stopped.
pub const SLEEP: &str = "[Service]\nExecStart=/bin/sleep infinity\n";

/// How the names of a host's own services begin. All others are workloads.
const HOST_SERVICES: [&str; 10] = [
    "systemd-",
    "dbus.",
    "fleet.",
    "fleet-fence.",
    "fleet-etcd.",
    "fleet-validate-",
    "noexec.",
    "user@",
    "ssh.",
    "lab-",
];

thread_local! {
    static LAST_PANIC: RefCell<String> = RefCell::default();
}

/// Has each panic's message kept in [`LAST_PANIC`], as well as printed.
fn remember_panics() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            LAST_PANIC.set(panic.to_string());
            print(panic);
        }));
    });
}

/// A lab that prints each live host's fleetd log if the test fails.
pub struct Cluster(pub Lab);

impl Deref for Cluster {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.0
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for host in self.hosts.iter().filter(|host| host.is_on()) {
                eprintln!("--- {}\n{}", host.name, host.diagnosis());
            }
            // Whoever sees only the end of a long output must still learn what has failed.
            eprintln!("--- the failure, again\n{}", LAST_PANIC.take());
        }
    }
}

/// Describes a lab with the binaries under test. Each entry is a host, and holds that host's own
/// lines of fleet.conf.
pub fn blueprint(hosts: &[&str]) -> Blueprint {
    remember_panics();
    let binaries = Path::new(env!("CARGO_BIN_EXE_fleetd")).parent().unwrap();
    let settings = hosts.iter().map(|own| format!("agent_ttl={TTL_SECONDS}\n{own}"));
    Blueprint::new(binaries, settings)
}

/// Waits until `probe` gives `expected`.
#[track_caller]
pub fn becomes<T: PartialEq<E> + Debug, E: Debug>(expected: E, mut probe: impl FnMut() -> T) {
    let outcome = eventually(|| {
        let actual = probe();
        ensure!(actual == expected, "{actual:?} is not {expected:?}");
        Ok(())
    });
    if let Err(error) = outcome {
        panic!("{error}");
    }
}

/// Checks a part of a text that differs from run to run. Output that is always the same belongs in
/// a [`Cluster::transcript`].
#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Sends a signal to one of the lab's processes, by the ID that it has outside the hosts.
pub fn signal(pid: impl Display, name: &str) {
    let script = format!("kill -{name} {pid}");
    finish(Command::new("sh").args(["-c", &script])).unwrap().ok().unwrap();
}

/// The folder that `variable` names, for a test of files that are not ours to ship. If there is
/// none, this says that the test is skipped, on a stream that the test runner does not capture.
pub fn optional_folder(variable: &str, holding: &str) -> Option<PathBuf> {
    let folder = std::env::var_os(variable).map(PathBuf::from);
    if folder.is_none() {
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        writeln!(std::io::stderr(), "skipped {test}: set {variable} to a folder of {holding}")
            .unwrap();
    }
    folder
}

/// Hosts and files.
impl Cluster {
    /// Boots etcd and the hosts of a [`blueprint`], and waits until all have registered.
    pub fn boot(hosts: &[&str]) -> Self {
        Self(Lab::boot(&blueprint(hosts)).unwrap())
    }

    /// The host with that number.
    pub fn host(&self, number: usize) -> &Host {
        &self.hosts[number - 1]
    }

    /// Runs a shell script on a host, and returns its standard output. It must succeed.
    #[track_caller]
    pub fn on(&self, host: usize, script: &str) -> String {
        self.host(host).run(script).unwrap()
    }

    /// Writes a unit file into `/shared`, which is where fleetctl runs.
    pub fn file(&self, name: &str, text: &str) {
        self.share(&UnitName::complete(name), text).unwrap();
    }

    /// Writes the file of a service that sleeps, with these `[X-Fleet]` options.
    pub fn unit(&self, name: &str, options: &str) {
        self.file(name, &format!("{SLEEP}\n[X-Fleet]\n{options}\n"));
    }

    /// Reads a file in `/shared`, where workloads leave their traces. A missing file is empty.
    pub fn shared_text(&self, name: &str) -> String {
        std::fs::read_to_string(self.shared().join(name)).unwrap_or_default()
    }

    /// Waits until a host's fleetd has logged `part`.
    #[track_caller]
    pub fn await_log(&self, host: usize, part: &str) {
        becomes(true, || self.daemon_log(host).contains(part));
    }

    /// Waits until the agent has read its assignments and systemd `count` more times. The host needs
    /// `verbosity=1`.
    pub fn await_resyncs(&self, host: usize, count: usize) {
        let resyncs = || self.daemon_log(host).matches("resync").count();
        let target = resyncs() + count;
        becomes(true, || resyncs() >= target);
    }

    fn daemon_log(&self, host: usize) -> String {
        self.on(host, "journalctl --unit fleet --output cat")
    }
}

/// Running fleetctl.
impl Cluster {
    /// Runs fleetctl against that host's daemon. It may fail.
    pub fn try_via(&self, host: usize, arguments: &str) -> Finished {
        let mut command = self.host(host).fleetctl().unwrap();
        finish(command.args(arguments.split_whitespace())).unwrap()
    }

    /// Runs fleetctl against the first host that is on. It may fail.
    pub fn try_ctl(&self, arguments: &str) -> Finished {
        let index = self.hosts.iter().position(|host| host.is_on()).unwrap();
        self.try_via(index + 1, arguments)
    }

    /// Runs fleetctl, and returns its standard output. It must succeed.
    #[track_caller]
    pub fn ctl(&self, arguments: &str) -> String {
        let finished = self.try_ctl(arguments);
        assert_eq!(finished.code, Some(0), "fleetctl {arguments}: {finished:#?}");
        finished.stdout
    }

    /// Runs fleetctl, and returns its standard error. It must exit 1.
    #[track_caller]
    pub fn ctl_fails(&self, arguments: &str) -> String {
        let finished = self.try_ctl(arguments);
        assert_eq!(finished.code, Some(1), "fleetctl {arguments}: {finished:#?}");
        finished.stderr
    }

    /// Begins a transcript of fleetctl against the first host that is on. The test ends with
    /// [`fleet_lab::assert_transcript`].
    pub fn transcript(&self) -> Transcript<'_> {
        Transcript::new(|arguments| self.try_ctl(arguments))
    }

    /// Starts fleetctl against host 1, with its output piped, and does not wait for it.
    pub fn spawn_ctl(&self, arguments: &str) -> Child {
        let mut command = self.host(1).fleetctl().unwrap();
        command.args(arguments.split_whitespace()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().unwrap()
    }

    /// A listing's rows, with single blanks between the cells.
    #[track_caller]
    pub fn rows(&self, listing: &str) -> Vec<String> {
        let text = self.ctl(&format!("{listing} --no-legend"));
        text.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    /// What doctor prints if it finds a problem, and otherwise nothing.
    pub fn problems(&self) -> String {
        let finished = self.try_ctl("doctor");
        if finished.code == Some(0) { String::new() } else { finished.stdout }
    }

    /// How many machines a host's daemon lists. If it cannot say, that is none.
    pub fn machines_via(&self, host: usize) -> usize {
        self.try_via(host, "list-machines --no-legend").stdout.lines().count()
    }

    /// Starts units on that host, whichever the scheduler would choose, and leaves them free to move.
    #[track_caller]
    pub fn start_on(&self, host: usize, units: &str) {
        let others: Vec<_> = (1..=self.hosts.len())
            .filter(|other| *other != host)
            .map(|other| format!("host{other}"))
            .collect();
        let others = others.join(" ");
        self.ctl(&format!("cordon {others}"));
        self.ctl(&format!("start {units}"));
        self.ctl(&format!("uncordon {others}"));
    }

    /// Sends a unit through the leader and each live agent, so that all that came before is done.
    #[track_caller]
    pub fn sync(&self) {
        let machines = self.rows("list-machines --fields=machine --full");
        let units: Vec<_> = machines.iter().map(|id| format!("sync@{id}")).collect();
        let units = units.join(" ");
        let text = "[Service]\nType=oneshot\nExecStart=/bin/true\n[X-Fleet]\nMachineID=%i\n";
        self.file("sync@", text);
        self.ctl(&format!("start {units}"));
        self.ctl(&format!("destroy {units}"));
    }
}

impl Cluster {
    /// Leads from this process to an address on the lab's network, through host 1.
    pub fn dialer_to(&self, address: &str) -> fleet_client::Dialer {
        let name = address.replace(':', "-");
        let socket = self.shared().join(&name);
        if !socket.exists() {
            self.on(1, &format!("systemd-run socat UNIX-LISTEN:/shared/{name},fork TCP:{address}"));
            becomes(true, || socket.exists());
        }
        std::sync::Arc::new(move |_| {
            let stream = std::os::unix::net::UnixStream::connect(&socket)?;
            stream.set_nonblocking(true)?;
            Ok(Box::new(tokio::net::UnixStream::from_std(stream)?))
        })
    }
}

/// What really runs, from the hosts' cgroups and not from fleetd.
impl Cluster {
    /// The ID, outside the host, of a service's first process.
    pub fn pid(&self, host: usize, unit: &str) -> Option<u32> {
        self.host(host).main_process(&UnitName::complete(unit))
    }

    /// The hosts on which the service has a process.
    pub fn hosts_of(&self, unit: &str) -> Vec<usize> {
        (1..=self.hosts.len()).filter(|&host| self.pid(host, unit).is_some()).collect()
    }

    /// Every workload that has a process, as its host, its name and its first process.
    pub fn workloads(&self) -> Vec<(usize, String, u32)> {
        let mut workloads = Vec::new();
        for (host, number) in self.hosts.iter().zip(1..) {
            for (name, pids) in host.processes() {
                if !HOST_SERVICES.iter().any(|prefix| name.starts_with(prefix)) {
                    workloads.push((number, name, pids[0]));
                }
            }
        }
        workloads
    }

    /// Which workloads have a process on which host, as in `"1: a b | 2: c"`.
    pub fn layout(&self) -> String {
        let mut hosts: Vec<_> = (1..=self.hosts.len()).map(|host| format!("{host}:")).collect();
        for (host, name, _) in self.workloads() {
            hosts[host - 1] += &format!(" {}", name.trim_end_matches(".service"));
        }
        hosts.join(" | ")
    }

    /// Waits until [`Self::layout`] gives this.
    #[track_caller]
    pub fn await_layout(&self, layout: &str) {
        becomes(layout, || self.layout());
    }
}

/// Looking into the lab's etcd.
impl Cluster {
    /// Runs etcdctl, and returns its standard output. It must succeed.
    #[track_caller]
    pub fn etcd(&self, arguments: &str) -> String {
        finish(self.etcdctl().args(arguments.split_whitespace())).unwrap().ok().unwrap()
    }

    /// The cluster's keys that begin with `folder`, without [`PREFIX`].
    pub fn keys(&self, folder: &str) -> Vec<String> {
        let keys = self.etcd(&format!("get --prefix --keys-only {PREFIX}{folder}"));
        keys.split_whitespace().map(|key| key[PREFIX.len()..].to_owned()).collect()
    }

    /// etcd's revision, which every write raises.
    pub fn revision(&self) -> u64 {
        let fields = self.etcd("get none --write-out fields");
        let revision = fields.lines().find_map(|line| line.strip_prefix("\"Revision\" : "));
        revision.unwrap().parse().unwrap()
    }

    /// Waits by etcd's own clock, to show that something does not happen in that time.
    pub fn outlast(&self, seconds: u64) {
        let granted = self.etcd(&format!("lease grant {seconds}"));
        let lease = granted.split(' ').nth(1).unwrap();
        becomes(false, || self.etcd("lease list").contains(lease));
    }

    /// Waits until exactly that many machines are alive.
    pub fn await_machines(&self, count: usize) {
        becomes(count, || self.keys("alive/").len());
    }

    /// Waits until a control host that was upgraded from release 1 has restarted its etcd member.
    pub fn await_etcd_closed_to_workers(&self, host: usize) {
        let mark = "test -e /var/lib/fleet/etcd-closed -a ! -e /var/lib/fleet/etcd-restart-due";
        eventually(|| self.host(host).run(mark)).unwrap();
    }

    /// Waits until a host leads, and returns its number.
    pub fn leader(&self) -> usize {
        let mut index = None;
        becomes(true, || {
            let record = self.etcd(&format!("get --print-value-only {PREFIX}leader"));
            index = self.hosts.iter().position(|host| record.contains(&host.machine_id));
            index.is_some()
        });
        index.unwrap() + 1
    }
}
