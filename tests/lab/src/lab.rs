//! A whole lab: its etcd members and hosts, and what they share.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;

use crate::blueprint::Blueprint;
use crate::etcd::Etcd;
use crate::host::Host;
use crate::sandbox::Sandbox;

/// Hosts and etcd members on a network of their own. Dropping the lab removes all of it, and so
/// does the end of this process, however that comes.
pub struct Lab {
    pub etcd: Vec<Etcd>,
    pub hosts: Vec<Host>,
    sandbox: Arc<Sandbox>,
}

impl Lab {
    /// Builds and starts a lab, and returns once every host has registered.
    pub fn boot(blueprint: &Blueprint) -> Result<Self> {
        let lab = Self::build(blueprint)?;
        lab.start()?;
        Ok(lab)
    }

    /// Makes the folders and the network, and starts nothing.
    pub fn build(blueprint: &Blueprint) -> Result<Self> {
        let sandbox = Arc::new(Sandbox::create()?);
        let etcd = Etcd::build_all(&sandbox, blueprint)?;
        let servers: Vec<_> = etcd.iter().map(Etcd::url).collect();

        let mut hosts = Vec::new();
        for (number, settings) in (1..).zip(&blueprint.hosts) {
            let host = Host::build(&sandbox, number, blueprint)?;
            if !blueprint.is_bare {
                host.install(&servers.join(","))?;
            }
            host.configure(settings)?;
            hosts.push(host);
        }
        Ok(Self { etcd, hosts, sandbox })
    }

    /// Starts etcd and the hosts, and returns once every host has registered.
    pub fn start(&self) -> Result<()> {
        self.etcd.iter().try_for_each(Etcd::start)?;
        self.hosts.iter().try_for_each(Host::power_on)?;
        self.hosts.iter().try_for_each(Host::await_registration)
    }

    /// The folder that every host has at `/shared`.
    pub fn shared(&self) -> PathBuf {
        self.sandbox.shared()
    }

    /// Writes a file into the shared folder.
    pub fn share(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.shared().join(name);
        fs::create_dir_all(path.parent().unwrap_or(Path::new("/")))?;
        fs::write(&path, contents)?;
        Ok(path)
    }

    /// A command that runs on the lab's network, and on none of its hosts.
    pub fn on_network(&self, program: impl AsRef<OsStr>) -> Command {
        self.sandbox.on_network(program)
    }

    /// An etcdctl command that is aimed at the lab's etcd members.
    pub fn etcdctl(&self) -> Command {
        let mut command = self.on_network("etcdctl");
        let servers: Vec<_> = self.etcd.iter().map(Etcd::url).collect();
        command.env("ETCDCTL_API", "3").args(["--endpoints", &servers.join(",")]);
        command
    }

    /// Leaves the lab running, and returns the script that removes it.
    pub fn keep(self) -> Result<PathBuf> {
        self.sandbox.keep()
    }
}
