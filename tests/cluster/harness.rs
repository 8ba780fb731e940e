//! The lab in the terms that tests use. Anything unexpected fails the test.

use std::fmt::Debug;
use std::io::Write;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use anyhow::ensure;
use fleet_lab::{Blueprint, Finished, Host, Lab, eventually, finish};
use fleet_model::UnitName;

pub const PREFIX: &str = "/_coreos.com/fleet/";
/// Long enough for a busy machine's heartbeats, short enough to wait out.
pub const TTL_SECONDS: u64 = 5;
pub const SLEEP: &str = "[Service]\nExecStart=/bin/sleep infinity\n";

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
        }
    }
}

/// A host for each entry, which holds its own lines of fleet.conf.
pub fn blueprint(hosts: &[&str]) -> Blueprint {
    let binaries = Path::new(env!("CARGO_BIN_EXE_fleetd")).parent().unwrap();
    Blueprint::new(binaries, hosts.iter().map(|own| format!("agent_ttl={TTL_SECONDS}\n{own}")))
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

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Sends a signal to a process of the lab's, by its ID outside the hosts.
pub fn signal(pid: impl std::fmt::Display, name: &str) {
    let script = format!("kill -{name} {pid}");
    finish(std::process::Command::new("sh").args(["-c", &script])).unwrap().ok().unwrap();
}

impl Cluster {
    pub fn boot(hosts: &[&str]) -> Self {
        Self(Lab::boot(&blueprint(hosts)).unwrap())
    }

    /// Hosts count from 1, as their names and IDs do.
    pub fn host(&self, number: usize) -> &Host {
        &self.hosts[number - 1]
    }

    #[track_caller]
    pub fn on(&self, host: usize, script: &str) -> String {
        self.host(host).run(script).unwrap()
    }

    pub fn file(&self, name: &str, text: &str) {
        self.share(&UnitName::complete(name), text).unwrap();
    }

    /// A service that sleeps, with these `[X-Fleet]` options.
    pub fn unit(&self, name: &str, options: &str) {
        self.file(name, &format!("{SLEEP}\n[X-Fleet]\n{options}\n"));
    }

    /// What workloads have written to a file in `/shared`.
    pub fn shared_text(&self, name: &str) -> String {
        std::fs::read_to_string(self.shared().join(name)).unwrap_or_default()
    }

    pub fn try_via(&self, host: usize, arguments: &str) -> Finished {
        finish(self.host(host).fleetctl().unwrap().args(arguments.split_whitespace())).unwrap()
    }

    /// Runs fleetctl against the first host that is on.
    pub fn try_ctl(&self, arguments: &str) -> Finished {
        self.try_via(self.hosts.iter().position(|host| host.is_on()).unwrap() + 1, arguments)
    }

    /// Its standard output. It must succeed.
    #[track_caller]
    pub fn ctl(&self, arguments: &str) -> String {
        let finished = self.try_ctl(arguments);
        assert_eq!(finished.code, Some(0), "fleetctl {arguments}: {finished:#?}");
        finished.stdout
    }

    /// Its standard error. It must exit 1.
    #[track_caller]
    pub fn ctl_fails(&self, arguments: &str) -> String {
        let finished = self.try_ctl(arguments);
        assert_eq!(finished.code, Some(1), "fleetctl {arguments}: {finished:#?}");
        finished.stderr
    }

    pub fn spawn_ctl(&self, arguments: &str) -> Child {
        let mut command = self.host(1).fleetctl().unwrap();
        command.args(arguments.split_whitespace()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().unwrap()
    }

    /// What doctor prints, if it finds a problem, and otherwise nothing.
    pub fn problems(&self) -> String {
        let finished = self.try_ctl("doctor");
        if finished.code == Some(0) { String::new() } else { finished.stdout }
    }

    /// Starts a unit on that host, whichever the planner would choose, and leaves it free to move.
    #[track_caller]
    pub fn start_on(&self, host: usize, units: &str) {
        let others = (1..=self.hosts.len()).filter(|other| *other != host);
        let others = others.map(|other| format!("host{other}")).collect::<Vec<_>>().join(" ");
        self.ctl(&format!("cordon {others}"));
        self.ctl(&format!("start {units}"));
        self.ctl(&format!("uncordon {others}"));
    }

    /// A listing's rows, with single blanks between cells.
    #[track_caller]
    pub fn rows(&self, listing: &str) -> Vec<String> {
        let text = self.ctl(&format!("{listing} --no-legend"));
        text.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    /// The hosts on which the service has a process.
    pub fn hosts_of(&self, unit: &str) -> Vec<usize> {
        (1..=self.hosts.len()).filter(|&host| self.pid(host, unit).is_some()).collect()
    }

    pub fn pid(&self, host: usize, unit: &str) -> Option<u32> {
        self.host(host).main_process(&UnitName::complete(unit))
    }

    /// Every workload as host, name and first process, from the hosts' cgroups.
    pub fn workloads(&self) -> Vec<(usize, String, u32)> {
        let is_the_hosts = |name: &str| {
            ["systemd-", "dbus.", "fleet.", "fleet-fence.", "fleet-etcd.", "user@", "ssh."]
                .iter()
                .any(|own| name.starts_with(own))
        };
        let on_host = |(host, number): (&Host, usize)| {
            let services =
                host.processes().into_iter().filter(move |(name, _)| !is_the_hosts(name));
            services.map(move |(name, pids)| (number, name, pids.into_iter().min().unwrap()))
        };
        self.hosts.iter().zip(1..).flat_map(on_host).collect()
    }

    /// What has a process where: `"1: a b | 2: c"`.
    pub fn layout(&self) -> String {
        let workloads = self.workloads();
        let line = |host| {
            let here = workloads.iter().filter(|(on, ..)| *on == host);
            let names = here.map(|(_, name, _)| format!(" {}", name.trim_end_matches(".service")));
            format!("{host}:{}", names.collect::<String>())
        };
        (1..=self.hosts.len()).map(line).collect::<Vec<_>>().join(" | ")
    }

    #[track_caller]
    pub fn await_layout(&self, layout: &str) {
        becomes(layout, || self.layout());
    }

    #[track_caller]
    pub fn await_log(&self, host: usize, part: &str) {
        becomes(true, || self.on(host, "journalctl --unit fleet --output cat").contains(part));
    }

    /// Sends a unit through the engine and each live agent, so that all that came before is done.
    #[track_caller]
    pub fn sync(&self) {
        let ids = self.rows("list-machines --fields=machine --full");
        let names: Vec<_> = ids.iter().map(|id| format!("sync@{id}")).collect();
        let text = "[Service]\nType=oneshot\nExecStart=/bin/true\n[X-Fleet]\nMachineID=%i\n";
        self.file("sync@", text);
        self.ctl(&format!("start {}", names.join(" ")));
        self.ctl(&format!("destroy {}", names.join(" ")));
    }

    #[track_caller]
    pub fn etcd(&self, arguments: &str) -> String {
        finish(self.etcdctl().args(arguments.split_whitespace())).unwrap().ok().unwrap()
    }

    pub fn keys(&self, folder: &str) -> Vec<String> {
        let keys = self.etcd(&format!("get --prefix --keys-only {PREFIX}{folder}"));
        keys.split_whitespace().map(|key| key[PREFIX.len()..].to_owned()).collect()
    }

    /// Waits by etcd's own clock, to show that something does not happen in that time.
    pub fn outlast(&self, seconds: u64) {
        let lease = self.etcd(&format!("lease grant {seconds}"));
        let lease = lease.split(' ').nth(1).unwrap();
        becomes(false, || self.etcd("lease list").contains(lease));
    }

    /// The machines that a host's daemon lists, or none if it cannot say.
    pub fn machines_via(&self, host: usize) -> usize {
        self.try_via(host, "list-machines --no-legend").stdout.lines().count()
    }

    pub fn await_machines(&self, count: usize) {
        becomes(count, || self.keys("alive/").len());
    }

    pub fn revision(&self) -> u64 {
        let fields = self.etcd("get none --write-out fields");
        let revision = fields.lines().find_map(|line| line.strip_prefix("\"Revision\" : "));
        revision.unwrap().parse().unwrap()
    }

    pub fn leader(&self) -> usize {
        let mut leader = None;
        becomes(true, || {
            let record = self.etcd(&format!("get --print-value-only {PREFIX}leader"));
            leader = self.hosts.iter().position(|host| record.contains(&host.machine_id));
            leader.is_some()
        });
        leader.unwrap() + 1
    }

    /// Waits until the agent has read its orders and systemd again. It needs `verbosity=1`.
    pub fn await_resyncs(&self, host: usize, count: usize) {
        let seen =
            || self.on(host, "journalctl --unit fleet --output cat").matches("resync").count();
        let target = seen() + count;
        becomes(true, || seen() >= target);
    }
}

/// A folder that an optional test needs. Without it the test says so, past the test runner's
/// capture, and passes.
pub fn optional_folder(variable: &str, holding: &str) -> Option<PathBuf> {
    let folder = std::env::var_os(variable).map(PathBuf::from);
    if folder.is_none() {
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        writeln!(std::io::stderr(), "skipped {test}: set {variable} to a folder of {holding}")
            .unwrap();
    }
    folder
}
