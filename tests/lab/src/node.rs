//! What hosts and etcd members have in common: a place on the lab's network, and faults to inject.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::poll::eventually;
use crate::sandbox::{SUBNET, Sandbox};
use crate::shell::ip;

/// A host or an etcd member. It has a cgroup and a network namespace of its own.
pub struct Node {
    /// Such as `host1` or `etcd1`.
    pub name: String,
    /// The IPv4 address on the lab's network.
    pub ip: String,
    pub(crate) sandbox: Arc<Sandbox>,
}

impl Node {
    /// Makes the node's folder, and links a new network namespace to the bridge. `address` is the
    /// last byte of its IP address.
    pub(crate) fn attach(sandbox: &Arc<Sandbox>, name: String, address: u8) -> Result<Self> {
        let node = Self { name, ip: format!("{SUBNET}.{address}"), sandbox: sandbox.clone() };
        fs::create_dir(node.dir())?;

        let hub = sandbox.hub();
        let own = node.namespace();
        let Self { name, ip: address, .. } = &node;
        ip(&format!("netns add {own}"))?;
        ip(&format!("-n {hub} link add {name} up master bridge0 type veth peer eth0 netns {own}"))?;
        ip(&format!("-n {own} address add {address}/24 dev eth0"))?;
        ip(&format!("-n {own} link set eth0 up"))?;
        ip(&format!("-n {own} link set lo up"))?;
        Ok(node)
    }

    fn namespace(&self) -> String {
        format!("{}-{}", self.sandbox.name, self.name)
    }

    pub(crate) fn namespace_path(&self) -> String {
        format!("/run/netns/{}", self.namespace())
    }

    pub(crate) fn dir(&self) -> PathBuf {
        self.sandbox.dir.join(&self.name)
    }

    pub(crate) fn cgroup(&self) -> PathBuf {
        self.sandbox.cgroup.join(&self.name)
    }

    /// What the node's first process has printed.
    pub fn console(&self) -> String {
        fs::read_to_string(self.dir().join("console")).unwrap_or_default()
    }

    /// Starts a command in the node's cgroup, detached from this process.
    pub(crate) fn launch(&self, command: &[String]) -> Result<()> {
        fs::create_dir_all(self.cgroup())?;
        let console = File::options().create(true).append(true).open(self.dir().join("console"))?;
        let mut child = Command::new("sh")
            .args(["-c", r#"echo $$ >"$0/cgroup.procs" && exec "$@""#])
            .arg(self.cgroup())
            .args(command)
            .stdin(Stdio::null())
            .stdout(console.try_clone()?)
            .stderr(console)
            .process_group(0)
            .spawn()?;
        // Nothing else waits for the process, which would otherwise stay a zombie.
        std::thread::spawn(move || child.wait());
        eventually(|| {
            ensure!(self.is_on(), "{} has not started: {}", self.name, self.console());
            Ok(())
        })
    }

    fn has_cgroup_event(&self, line: &str) -> bool {
        fs::read_to_string(self.cgroup().join("cgroup.events"))
            .is_ok_and(|text| text.contains(line))
    }

    /// Whether the node has any process.
    pub fn is_on(&self) -> bool {
        self.has_cgroup_event("populated 1")
    }

    /// Kills every process at once, as a power loss would.
    pub fn power_off(&self) -> Result<()> {
        eventually(|| {
            if self.cgroup().exists() {
                fs::write(self.cgroup().join("cgroup.kill"), "1")?;
                remove_cgroup(&self.cgroup())?;
            }
            Ok(())
        })
    }

    /// Freezes or thaws every process, as in a paused virtual machine.
    pub fn set_frozen(&self, frozen: bool) -> Result<()> {
        let value = if frozen { "1" } else { "0" };
        Ok(fs::write(self.cgroup().join("cgroup.freeze"), value)?)
    }

    /// Takes the node off the bridge. Its packets vanish, and no peer gets an error.
    pub fn cut_off(&self) -> Result<()> {
        ip(&format!("-n {} link set {} nomaster", self.sandbox.hub(), self.name))
    }

    /// Ends the partition that [`Self::cut_off`] began.
    pub fn reconnect(&self) -> Result<()> {
        ip(&format!("-n {} link set {} master bridge0", self.sandbox.hub(), self.name))
    }
}

fn remove_cgroup(cgroup: &Path) -> std::io::Result<()> {
    for child in subfolders(cgroup) {
        remove_cgroup(&child)?;
    }
    fs::remove_dir(cgroup)
}

/// The folders directly in this one. A cgroup that vanishes while it is read has none.
pub(crate) fn subfolders(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.map(|entry| entry.path()).collect()
}
