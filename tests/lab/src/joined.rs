//! A cluster that is set up as users do it: with the package, `fleetd init` and `fleetd join`.

use std::process::Command;

use anyhow::Result;

use crate::blueprint::Blueprint;
use crate::host::Host;
use crate::lab::Lab;
use crate::poll::eventually;
use crate::shell::finish;

const PACKAGE_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/package");

impl Lab {
    /// Boots the blueprint's hosts bare, and joins them. The first so many are control hosts.
    pub fn join(blueprint: &Blueprint, control_hosts: usize) -> Result<Self> {
        let lab = Self::build(&Blueprint { etcd_members: 0, is_bare: true, ..blueprint.clone() })?;
        let mut package = Command::new(PACKAGE_SCRIPT);
        finish(package.arg(&blueprint.binaries).env("PACKAGE_FOLDER", lab.shared()))?.ok()?;
        for host in &lab.hosts {
            host.power_on()?;
            eventually(|| host.run("systemctl is-active dbus"))?;
            host.run("dpkg --no-triggers --force-unsafe-io --install /shared/*.deb")?;
        }

        let first = &lab.hosts[0];
        first.run(&format!("fleetd init --address {} --no-tokens", first.ip))?;
        for (index, host) in lab.hosts.iter().enumerate().skip(1) {
            let flag = if index < control_hosts { "--control" } else { "" };
            let token = first.run(&format!("fleetctl join-token {flag}"))?;
            host.run(&format!("fleetd join {token}"))?;
        }
        Ok(lab)
    }

    /// An etcdctl command that is aimed at a control host's member, with that host's certificate.
    pub fn etcdctl_of(&self, host: &Host) -> Command {
        let mut command = self.on_network("etcdctl");
        command.env("ETCDCTL_API", "3").arg(format!("--endpoints=https://{}:2379", host.ip));
        for (flag, file) in [("--cacert", "ca.pem"), ("--cert", "host.pem"), ("--key", "host.key")]
        {
            command.arg(flag).arg(host.path("/var/lib/fleet").join(file));
        }
        command
    }
}
