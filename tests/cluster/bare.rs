//! Bare hosts: those that get fleetd from its package, and make their own etcd.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use fleet_lab::{Blueprint, Finished, Lab, eventually, finish};

use crate::harness::{Cluster, becomes, blueprint};

/// Packages the binaries under test with that version number, and returns the package's path.
pub fn build_package(version: &str) -> PathBuf {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/package"));
    command.arg(blueprint(&[]).binaries).arg(version);
    command.env("PACKAGE_FOLDER", env!("CARGO_TARGET_TMPDIR"));
    let printed = finish(&mut command).unwrap().ok().unwrap();
    printed.trim().into()
}

impl Cluster {
    /// Boots bare hosts, and installs the package of the binaries under test. That starts nothing.
    pub fn bare(hosts: &[&str]) -> Self {
        Self::bare_from(blueprint(hosts))
    }

    pub fn bare_from(blueprint: Blueprint) -> Self {
        static PACKAGE: OnceLock<PathBuf> = OnceLock::new();
        let package = PACKAGE.get_or_init(|| build_package("2.0.0"));
        let c = Self::power_on_bare(blueprint);
        c.install(package);
        c
    }

    /// Boots bare hosts, and installs nothing.
    pub fn without_fleetd(hosts: &[&str]) -> Self {
        Self::power_on_bare(blueprint(hosts))
    }

    fn power_on_bare(blueprint: Blueprint) -> Self {
        let blueprint = Blueprint { etcd_members: 0, is_bare: true, ..blueprint };
        let c = Self(Lab::build(&blueprint).unwrap());
        for host in &c.hosts {
            host.power_on().unwrap();
        }
        c
    }

    /// Installs a package on every host.
    pub fn install(&self, package: &Path) {
        for host in 1..=self.hosts.len() {
            self.install_on(host, package);
        }
    }

    /// Installs a package on one host, as soon as that has booted.
    pub fn install_on(&self, host: usize, package: &Path) {
        std::fs::copy(package, self.shared().join("fleetd.deb")).unwrap();
        eventually(|| self.host(host).run("systemctl is-active dbus")).unwrap();
        self.on(host, "dpkg --no-triggers --force-unsafe-io --install /shared/fleetd.deb");
    }

    /// Runs `fleetd init` on host 1. Returns the two `fleetd join` commands that it prints: the one
    /// for control hosts, and the one for workers.
    pub fn init(&self) -> [String; 2] {
        let printed = self.on(1, "fleetd init --address 10.77.0.1 --timeout 60");
        let commands: Vec<_> = printed
            .lines()
            .map(str::trim)
            .filter(|line| line.starts_with("fleetd join "))
            .map(|command| format!("{command} --timeout 60"))
            .collect();
        commands.try_into().unwrap()
    }

    /// Makes a cluster of bare hosts, in which host 1 is the control host and the others are workers.
    pub fn joined(hosts: &[&str]) -> Self {
        let c = Self::bare(hosts);
        let [_, worker] = c.init();
        for host in 2..=hosts.len() {
            c.on(host, &worker);
        }
        becomes(hosts.len(), || c.machines_via(1));
        c
    }

    /// Runs a shell script on a host. It may fail.
    pub fn try_on(&self, host: usize, script: &str) -> Finished {
        finish(&mut self.host(host).command(script).unwrap()).unwrap()
    }

    /// Runs a shell script on a host, and returns its standard error. It must exit 1.
    #[track_caller]
    pub fn fails_on(&self, host: usize, script: &str) -> String {
        let finished = self.try_on(host, script);
        assert_eq!(finished.code, Some(1), "{finished:#?}");
        finished.stderr
    }

    /// Runs etcdctl with `host`'s own certificate, against the etcd member on the host `member`.
    pub fn etcd_as(&self, host: usize, member: usize, arguments: &str) -> Finished {
        let access = "--cacert ca.pem --cert host.pem --key host.key";
        let endpoint = format!("--endpoints https://10.77.0.{member}:2379");
        self.try_on(host, &format!("cd /var/lib/fleet && etcdctl {access} {endpoint} {arguments}"))
    }

    /// Checks that the etcd member on `member` does not even talk to `host`.
    #[track_caller]
    pub fn assert_etcd_is_closed_to(&self, host: usize, member: usize) {
        let ask = |from| {
            let access = "--cacert ca.pem --cert host.pem --key host.key";
            let url = format!("https://10.77.0.{member}:2379/version");
            self.try_on(
                from,
                &format!(
                    "cd /var/lib/fleet && curl --silent --http1.1 --max-time 5 {access} {url}"
                ),
            )
            .stdout
        };
        becomes(true, || ask(member).contains("etcdserver"));
        assert_eq!(ask(host), "");
    }

    /// The hosts that have an account in etcd, as host 1 sees that.
    pub fn hosts_with_etcd_accounts(&self) -> Vec<usize> {
        let users = self.etcd_as(1, 1, "user list").ok().unwrap();
        let has_account = |&host: &usize| users.contains(&self.host(host).machine_id);
        (1..=self.hosts.len()).filter(has_account).collect()
    }
}
