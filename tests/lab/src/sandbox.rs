//! What a lab takes from the outer machine, and gives back: a folder, a cgroup and a network.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};

use crate::shell::ip;

/// Each lab has network namespaces of its own, so all can use the same addresses.
pub(crate) const SUBNET: &str = "10.77.0";

/// The outer machine's resources that hold one lab.
pub(crate) struct Sandbox {
    pub name: String,
    pub dir: PathBuf,
    pub cgroup: PathBuf,
    /// Removes the lab when its input closes. Being a process of its own, it does so even if this
    /// one is killed.
    reaper: Mutex<Child>,
}

impl Sandbox {
    /// Makes the folder, the cgroup and the bridge.
    pub fn create() -> Result<Self> {
        ensure!(
            fs::metadata("/proc/self")?.uid() == 0,
            "the lab needs root; use scripts/test or scripts/demo"
        );
        let cgroups = cgroup2_mount()?;
        let dir = tempfile::Builder::new().prefix("fleet-lab-").tempdir()?.keep();
        let name = dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let cgroup = cgroups.join(&name);
        let reaper = Mutex::new(spawn_reaper(&name, &dir, &cgroup)?);
        let sandbox = Self { name, dir, cgroup, reaper };

        fs::create_dir(sandbox.shared())?;
        fs::create_dir(&sandbox.cgroup).context("cannot create the lab's cgroup")?;
        ensure!(sandbox.cgroup.join("cgroup.kill").exists(), "the lab needs Linux 5.14 or later");
        let hub = sandbox.hub();
        ip(&format!("netns add {hub}"))?;
        ip(&format!("-n {hub} link add bridge0 up type bridge"))?;
        ip(&format!("-n {hub} address add {SUBNET}.254/24 dev bridge0"))?;
        ip(&format!("-n {hub} link set lo up"))?;
        Ok(sandbox)
    }

    /// The network namespace that holds the bridge.
    pub fn hub(&self) -> String {
        format!("{}-hub", self.name)
    }

    /// The folder that every host has at `/shared`.
    pub fn shared(&self) -> PathBuf {
        self.dir.join("shared")
    }

    /// A command that runs in the bridge's network namespace.
    pub fn on_network(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/run/netns/{}", self.hub())).arg(program);
        command
    }

    /// Tells the reaper to leave the lab running, and returns the script that removes it.
    pub fn keep(&self) -> Result<PathBuf> {
        let mut reaper = self.reaper.lock().unwrap_or_else(PoisonError::into_inner);
        reaper.stdin.as_mut().context("the reaper has gone")?.write_all(b"keep\n")?;
        Ok(self.dir.join("remove"))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Waiting closes the reaper's input first.
        let outcome = self.reaper.get_mut().unwrap_or_else(PoisonError::into_inner).wait();
        if !outcome.as_ref().is_ok_and(|status| status.success()) {
            eprintln!("the lab in {} was not removed: {outcome:?}", self.dir.display());
        }
    }
}

/// Writes the script that removes the lab, and starts a shell that runs it when its input closes,
/// unless it has read the word `keep`.
fn spawn_reaper(name: &str, dir: &Path, cgroup: &Path) -> Result<Child> {
    let script = dir.join("remove");
    let variables = format!("name='{name}' dir='{}' cgroup='{}'", dir.display(), cgroup.display());
    fs::write(&script, format!("{variables}\n{}", include_str!("remove.sh")))?;
    let reaper = Command::new("sh")
        .args(["-c", r#"trap '' HUP INT TERM; read -r word; [ "$word" = keep ] || . "$0""#])
        .arg(script)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .process_group(0)
        .spawn()?;
    Ok(reaper)
}

/// Where cgroup v2 is mounted. That differs on kernels that also have v1.
fn cgroup2_mount() -> Result<PathBuf> {
    let mounts = fs::read_to_string("/proc/mounts")?;
    let mount = mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, path, "cgroup2", ..] => Some(path.into()),
        _ => None,
    });
    mount.context("the lab needs cgroup v2 to be mounted")
}
