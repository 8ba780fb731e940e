//! One box on the lab's network, and the faults that can befall it.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::eventually;
use crate::shell::ip;
use crate::site::{SUBNET, Site};

pub struct Node {
    pub name: String,
    pub ip: String,
    pub(crate) site: Arc<Site>,
}

impl Node {
    pub(crate) fn attach(site: &Arc<Site>, name: String, address: u8) -> Result<Self> {
        let node = Self { name, ip: format!("{SUBNET}.{address}"), site: site.clone() };
        let (hub, own, Self { name, ip: address, .. }) = (site.hub(), node.namespace(), &node);
        fs::create_dir(node.dir())?;
        ip(&format!("netns add {own}"))?;
        ip(&format!("-n {hub} link add {name} up master bridge0 type veth peer eth0 netns {own}"))?;
        ip(&format!("-n {own} address add {address}/24 dev eth0"))?;
        ip(&format!("-n {own} link set eth0 up"))?;
        ip(&format!("-n {own} link set lo up"))?;
        Ok(node)
    }

    fn namespace(&self) -> String {
        format!("{}-{}", self.site.name, self.name)
    }

    pub(crate) fn namespace_path(&self) -> String {
        format!("/run/netns/{}", self.namespace())
    }

    pub(crate) fn dir(&self) -> PathBuf {
        self.site.dir.join(&self.name)
    }

    pub(crate) fn cgroup(&self) -> PathBuf {
        self.site.cgroup.join(&self.name)
    }

    /// What its first process has printed.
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
        std::thread::spawn(move || child.wait());
        eventually(|| {
            ensure!(self.is_on(), "{} has not started: {}", self.name, self.console());
            Ok(())
        })
    }

    fn events_say(&self, line: &str) -> bool {
        fs::read_to_string(self.cgroup().join("cgroup.events"))
            .is_ok_and(|text| text.contains(line))
    }

    pub fn is_on(&self) -> bool {
        self.events_say("populated 1")
    }

    /// Every process dies at once, with no chance to say goodbye.
    pub fn power_off(&self) -> Result<()> {
        eventually(|| {
            if self.cgroup().exists() {
                fs::write(self.cgroup().join("cgroup.kill"), "1")?;
                remove_cgroup(&self.cgroup())?;
            }
            Ok(())
        })
    }

    /// Its processes stand still, as in a paused virtual machine.
    pub fn set_frozen(&self, frozen: bool) -> Result<()> {
        Ok(fs::write(self.cgroup().join("cgroup.freeze"), if frozen { "1" } else { "0" })?)
    }

    /// Its packets vanish, and nobody is told.
    pub fn cut_off(&self) -> Result<()> {
        ip(&format!("-n {} link set {} nomaster", self.site.hub(), self.name))
    }

    pub fn reconnect(&self) -> Result<()> {
        ip(&format!("-n {} link set {} master bridge0", self.site.hub(), self.name))
    }
}

fn remove_cgroup(cgroup: &Path) -> std::io::Result<()> {
    subfolders(cgroup).iter().try_for_each(|child| remove_cgroup(child))?;
    fs::remove_dir(cgroup)
}

/// A cgroup that vanishes while it is read has none.
pub(crate) fn subfolders(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|e| e.file_type().is_ok_and(|kind| kind.is_dir())).map(|e| e.path()).collect()
}
