//! Hosts that get fleetd from its package, and make their own etcd.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use fleet_lab::{Blueprint, Finished, Lab, eventually, finish};

use crate::harness::{Cluster, blueprint};

/// Of the binaries under test.
pub fn build_package(version: &str) -> PathBuf {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/package"));
    command
        .arg(blueprint(&[]).binaries)
        .arg(version)
        .env("PACKAGE_FOLDER", env!("CARGO_TARGET_TMPDIR"));
    finish(&mut command).unwrap().ok().unwrap().trim().into()
}

impl Cluster {
    /// The package is installed, and nothing more.
    pub fn bare(hosts: &[&str]) -> Self {
        static PACKAGE: OnceLock<PathBuf> = OnceLock::new();
        let package = PACKAGE.get_or_init(|| build_package("2.0.0"));
        let c = Self(
            Lab::build(&Blueprint { etcd_members: 0, is_bare: true, ..blueprint(hosts) }).unwrap(),
        );
        c.hosts.iter().for_each(|host| host.power_on().unwrap());
        c.install(package);
        c
    }

    pub fn install(&self, package: &Path) {
        std::fs::copy(package, self.shared().join("fleetd.deb")).unwrap();
        for host in &self.hosts {
            eventually(|| host.run("systemctl is-active dbus")).unwrap();
            host.run("dpkg --no-triggers --force-unsafe-io --install /shared/fleetd.deb").unwrap();
        }
    }

    /// Host 1 founds the cluster. Gives the commands that it prints: for control hosts, and for workers.
    pub fn init(&self) -> [String; 2] {
        let printed = self.on(1, "fleetd init --address 10.77.0.1 --timeout 60");
        let commands =
            printed.lines().map(str::trim).filter(|line| line.starts_with("fleetd join "));
        commands
            .map(|command| format!("{command} --timeout 60"))
            .collect::<Vec<_>>()
            .try_into()
            .unwrap()
    }

    pub fn try_on(&self, host: usize, script: &str) -> Finished {
        finish(&mut self.host(host).command(script).unwrap()).unwrap()
    }

    /// Its standard error. It must exit 1.
    #[track_caller]
    pub fn fails_on(&self, host: usize, script: &str) -> String {
        let finished = self.try_on(host, script);
        assert_eq!(finished.code, Some(1), "{finished:#?}");
        finished.stderr
    }

    /// etcdctl with the host's own certificate.
    pub fn etcd_as(&self, host: usize, member: usize, arguments: &str) -> Finished {
        let access = "--cacert ca.pem --cert host.pem --key host.key";
        self.try_on(host, &format!("cd /var/lib/fleet && etcdctl {access} --endpoints https://10.77.0.{member}:2379 {arguments}"))
    }
}
