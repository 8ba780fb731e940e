//! What a lab takes from the machine (a folder, a cgroup, a network), and giving it back.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};

use crate::shell::ip;

pub(crate) const SUBNET: &str = "10.77.0";

pub(crate) struct Site {
    pub name: String,
    pub dir: PathBuf,
    pub cgroup: PathBuf,
    /// Removes the lab when its input closes. Being a process of its own, it does so even if this
    /// one is killed.
    janitor: Mutex<Child>,
}

impl Site {
    pub fn create() -> Result<Self> {
        ensure!(
            fs::metadata("/proc/self")?.uid() == 0,
            "the lab needs root; use scripts/test or scripts/demo"
        );
        let cgroups = cgroup2_mount()?;
        let dir = tempfile::Builder::new().prefix("fleet-lab-").tempdir()?.keep();
        let name = dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let cgroup = cgroups.join(&name);
        let variables =
            format!("name='{name}' dir='{}' cgroup='{}'", dir.display(), cgroup.display());
        fs::write(dir.join("remove"), format!("{variables}\n{}", include_str!("remove.sh")))?;
        let janitor = Command::new("sh")
            .args(["-c", r#"trap '' HUP INT TERM; read -r word; [ "$word" = keep ] || . "$0""#])
            .arg(dir.join("remove"))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()?;
        let site = Self { name, dir, cgroup, janitor: Mutex::new(janitor) };

        fs::create_dir(site.shared())?;
        fs::create_dir(&site.cgroup).context("cannot create the lab's cgroup")?;
        ensure!(site.cgroup.join("cgroup.kill").exists(), "the lab needs Linux 5.14 or later");
        let hub = site.hub();
        ip(&format!("netns add {hub}"))?;
        ip(&format!("-n {hub} link add bridge0 up type bridge"))?;
        ip(&format!("-n {hub} address add {SUBNET}.254/24 dev bridge0"))?;
        ip(&format!("-n {hub} link set lo up"))?;
        Ok(site)
    }

    /// The network namespace that holds the bridge.
    pub fn hub(&self) -> String {
        format!("{}-hub", self.name)
    }

    pub fn shared(&self) -> PathBuf {
        self.dir.join("shared")
    }

    pub fn on_network(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/run/netns/{}", self.hub())).arg(program);
        command
    }

    pub fn keep(&self) -> Result<PathBuf> {
        let mut janitor = self.janitor.lock().unwrap_or_else(PoisonError::into_inner);
        janitor.stdin.as_mut().context("the janitor has gone")?.write_all(b"keep\n")?;
        Ok(self.dir.join("remove"))
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // Waiting closes the janitor's input first.
        let outcome = self.janitor.get_mut().unwrap_or_else(PoisonError::into_inner).wait();
        if !outcome.as_ref().is_ok_and(|status| status.success()) {
            eprintln!("the lab in {} was not removed: {outcome:?}", self.dir.display());
        }
    }
}

fn cgroup2_mount() -> Result<PathBuf> {
    let mounts = fs::read_to_string("/proc/mounts")?;
    let mount = mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, path, "cgroup2", ..] => Some(path.into()),
        _ => None,
    });
    mount.context("the lab needs cgroup v2 to be mounted")
}
