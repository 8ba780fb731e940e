//! Real etcd and real systemd hosts on one Linux machine, for the demo, tests and benchmarks.
//!
//! Every process lives in the lab's own cgroup and network namespaces, with no route out.
//! It needs root.

mod etcd;
mod host;
mod measure;
mod node;
mod shell;
mod site;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

pub use etcd::Etcd;
pub use host::Host;
pub use measure::{median, memory_mib, number_after};
pub use node::Node;
pub use shell::{Finished, finish};
use site::Site;

/// Only a failure waits this long.
const PATIENCE: Duration = Duration::from_secs(45);

#[derive(Clone)]
pub struct Blueprint {
    /// A folder with `fleetd` and `fleetctl`. Hosts see it as `/usr/local/bin`.
    pub binaries: PathBuf,
    /// For each host, lines to add to its fleet.conf.
    pub hosts: Vec<String>,
    pub etcd_members: u8,
    pub etcd_flags: Vec<String>,
    /// The hosts have nothing of ours but their lines, and can install packages.
    pub is_bare: bool,
}

impl Blueprint {
    pub fn new(binaries: impl Into<PathBuf>, hosts: impl IntoIterator<Item: Into<String>>) -> Self {
        let hosts = hosts.into_iter().map(Into::into).collect();
        Self {
            binaries: binaries.into(),
            hosts,
            etcd_members: 1,
            etcd_flags: Vec::new(),
            is_bare: false,
        }
    }
}

/// Dropping it removes all of it, and so does the end of this process, however that comes.
pub struct Lab {
    pub etcd: Vec<Etcd>,
    pub hosts: Vec<Host>,
    site: Arc<Site>,
}

impl Lab {
    /// Returns once every host has registered.
    pub fn boot(blueprint: &Blueprint) -> Result<Self> {
        let lab = Self::build(blueprint)?;
        lab.start()?;
        Ok(lab)
    }

    /// Lays everything out and starts nothing.
    pub fn build(blueprint: &Blueprint) -> Result<Self> {
        let site = Arc::new(Site::create()?);
        let etcd = Etcd::build_all(&site, blueprint)?;
        let servers: Vec<_> = etcd.iter().map(Etcd::url).collect();
        let hosts = (1..).zip(&blueprint.hosts).map(|(number, settings)| {
            let host = Host::build(&site, number, blueprint)?;
            if !blueprint.is_bare {
                host.install(&servers.join(","))?;
            }
            host.configure(settings).map(|()| host)
        });
        Ok(Self { hosts: hosts.collect::<Result<_>>()?, etcd, site })
    }

    pub fn start(&self) -> Result<()> {
        self.etcd.iter().try_for_each(Etcd::start)?;
        self.hosts.iter().try_for_each(Host::power_on)?;
        self.hosts.iter().try_for_each(Host::await_registration)
    }

    /// A folder that every host has at `/shared`.
    pub fn shared(&self) -> PathBuf {
        self.site.shared()
    }

    /// Writes a file into the shared folder.
    pub fn share(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.shared().join(name);
        fs::create_dir_all(path.parent().unwrap_or(Path::new("/")))?;
        fs::write(&path, contents)?;
        Ok(path)
    }

    /// A program on the lab's network, as no host.
    pub fn on_network(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        self.site.on_network(program)
    }

    pub fn etcdctl(&self) -> Command {
        let mut command = self.on_network("etcdctl");
        let servers: Vec<_> = self.etcd.iter().map(Etcd::url).collect();
        command.env("ETCDCTL_API", "3").args(["--endpoints", &servers.join(",")]);
        command
    }

    /// Leaves the lab running, and returns the script that removes it.
    pub fn keep(self) -> Result<PathBuf> {
        self.site.keep()
    }
}

/// Polls until `probe` succeeds. If it never does, the error is its last.
pub fn eventually<T>(mut probe: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match probe() {
            Ok(value) => return Ok(value),
            Err(error) if start.elapsed() > PATIENCE => {
                bail!("still, after {PATIENCE:?}: {error:#}")
            }
            Err(_) => std::thread::sleep(Duration::from_millis(20)),
        }
    }
}
