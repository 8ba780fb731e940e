//! A host: a container with systemd as its first process, running the shipped fleet units.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::ops::Deref;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::blueprint::Blueprint;
use crate::node::{Node, subfolders};
use crate::podman;
use crate::poll::eventually;
use crate::sandbox::Sandbox;
use crate::shell::finish;

/// Without `basic.target`, shutdown would not be ordered as it is on a real host.
const TARGET: &str =
    "[Unit]\nWants=basic.target dbus.service systemd-journald.service noexec.service\n";

/// Debian and Ubuntu mount `/run` so that no program in it can be run, and systemd-nspawn does not.
const NOEXEC: &str = "[Unit]\nDefaultDependencies=no\nBefore=sysinit.target\n\
    [Service]\nType=oneshot\nExecStart=mount -o remount,bind,nosuid,nodev,noexec /run\n";
/// systemd runs its generators once at boot and once for each reload.
const RELOAD_COUNTER: &str = "#!/bin/sh\necho >>/run/lab-reloads\n";

/// A container that stands for a machine.
pub struct Host {
    node: Node,
    /// The contents of its `/etc/machine-id`.
    pub machine_id: String,
    binaries: PathBuf,
    is_bare: bool,
    has_podman: bool,
    /// The root folder of the system that it takes its programs from.
    distribution: PathBuf,
}

impl Deref for Host {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl Host {
    /// Attaches the host to the network and makes its root folder, but does not boot it.
    pub(crate) fn build(sandbox: &Arc<Sandbox>, number: u8, blueprint: &Blueprint) -> Result<Self> {
        let node = Node::attach(sandbox, format!("host{number}"), number)?;
        // Host 2 is 22222222…, which sorts and reads well.
        let machine_id = format!("{number:x}").repeat(32)[..32].to_owned();
        let host = Self {
            node,
            machine_id,
            binaries: blueprint.binaries.canonicalize()?,
            is_bare: blueprint.is_bare,
            has_podman: blueprint.has_podman,
            distribution: distribution(blueprint)?,
        };
        host.create_root()?;
        Ok(host)
    }

    /// Fills the host's root folder with the least that systemd needs in order to boot.
    fn create_root(&self) -> Result<()> {
        let root = self.root();
        for folder in ["usr", "var/lib/dpkg", "shared", "etc", "root"] {
            fs::create_dir_all(root.join(folder))?;
        }
        for link in ["bin", "sbin", "lib", "lib64"] {
            symlink(Path::new("usr").join(link), root.join(link))?;
        }
        for copied in ["passwd", "group", "os-release", "nsswitch.conf"] {
            fs::copy(self.distribution.join("etc").join(copied), root.join("etc").join(copied))?;
        }
        self.write("/etc/machine-id", &format!("{}\n", self.machine_id))?;
        self.write("/etc/fleet/fleet.conf", "")?;

        // What is enabled then starts at boot, without all that the distribution's target wants.
        self.write("/etc/systemd/system/lab.target", TARGET)?;
        self.write("/etc/systemd/system/noexec.service", NOEXEC)?;
        fs::create_dir(self.path("/etc/systemd/system/lab.target.wants"))?;
        symlink("lab.target.wants", self.path("/etc/systemd/system/multi-user.target.wants"))?;

        let counter = self.write("/etc/systemd/system-generators/lab", RELOAD_COUNTER)?;
        fs::set_permissions(counter, Permissions::from_mode(0o755))?;
        if self.has_podman {
            fs::create_dir_all(root.join("var/tmp"))?;
            for (path, contents) in podman::FILES {
                self.write(path, contents)?;
            }
        }
        Ok(())
    }

    /// Does what the package would, and what an operator with an etcd of their own would.
    pub(crate) fn install(&self, etcd_servers: &str) -> Result<()> {
        let groups = fs::read_to_string(self.path("/etc/group"))?;
        if !groups.contains("\nfleet:") {
            self.write("/etc/group", &format!("{groups}fleet:x:64000:\n"))?;
        }
        self.write(
            "/etc/systemd/system/fleet.service",
            include_str!("../../../units/fleet.service"),
        )?;
        self.write(
            "/etc/systemd/system/fleet.socket",
            include_str!("../../../units/fleet.socket"),
        )?;
        self.write(
            "/etc/systemd/system/lab.target",
            &format!("{TARGET}Wants=fleet.socket fleet.service\n"),
        )?;
        self.configure(&format!("public_ip={}\netcd_servers={etcd_servers}", self.ip))
    }

    /// systemd-nspawn's flags for `/usr`. A bare host gets an overlay, so that it can install
    /// packages.
    fn program_mounts(&self) -> Result<Vec<String>> {
        let distribution = &self.distribution;
        let mut flags = Vec::new();
        if self.is_bare {
            for folder in ["usr", "var/lib/dpkg"] {
                let original = distribution.join(folder);
                let changes = self.dir().join(folder.replace('/', "-"));
                fs::create_dir_all(&changes)?;
                let layers = format!("{}:{}", original.display(), changes.display());
                flags.push(format!("--overlay={layers}:/{folder}"));
            }
        } else {
            flags.push(format!("--bind-ro={}:/usr", distribution.join("usr").display()));
            flags.push(format!("--bind-ro={}:/usr/local/bin", self.binaries.display()));
        }
        if let Ok(etcd) = std::env::var("LAB_ETCD") {
            flags.push(format!("--bind-ro={etcd}:/usr/bin/etcd"));
        }
        Ok(flags)
    }

    fn root(&self) -> PathBuf {
        self.dir().join("root")
    }

    /// Translates a path on the host's disk to one that is valid outside. `/run` is not on that
    /// disk.
    pub fn path(&self, inside: &str) -> PathBuf {
        self.root().join(inside.trim_start_matches('/'))
    }

    /// Writes a file on the host's disk, and returns its path outside.
    pub fn write(&self, inside: &str, contents: &str) -> Result<PathBuf> {
        let path = self.path(inside);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        fs::write(&path, contents)?;
        Ok(path)
    }

    /// Adds lines to fleet.conf. A later line overrides an earlier one.
    pub fn configure(&self, lines: &str) -> Result<()> {
        let earlier = fs::read_to_string(self.path("/etc/fleet/fleet.conf"))?;
        self.write("/etc/fleet/fleet.conf", &format!("{earlier}{lines}\n"))?;
        Ok(())
    }

    /// Begins to boot the host, and does not wait for that to end.
    pub fn power_on(&self) -> Result<()> {
        // Its own /run/systemd keeps nspawn's files off the outer machine and away from its systemd.
        let isolate = r#"mkdir -p /run/systemd && mount -t tmpfs lab /run/systemd && exec "$@""#;
        let mut command =
            ["unshare", "--mount", "sh", "-c", isolate, "sh"].map(String::from).to_vec();
        let nspawn = "env SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 SYSTEMD_NSPAWN_LOCK=0 systemd-nspawn \
            --quiet --register=no --keep-unit --link-journal=no --resolv-conf=off --timezone=off \
            --boot";
        if self.has_podman {
            command.extend(["env", podman::NSPAWN_VARIABLE].map(String::from));
        }
        command.extend(nspawn.split_whitespace().map(String::from));
        if self.has_podman {
            command.extend(podman::NSPAWN_FLAGS.map(String::from));
        }
        command.extend(self.program_mounts()?);
        command.extend([
            format!("--directory={}", self.root().display()),
            format!("--machine={}", self.name),
            format!("--network-namespace-path={}", self.namespace_path()),
            format!("--bind={}:/shared", self.sandbox.shared().display()),
            "--".into(),
            "--unit=lab.target".into(),
        ]);
        self.launch(&command)
    }

    /// Waits until fleetd answers, which it does only as a member of the cluster.
    pub fn await_registration(&self) -> Result<()> {
        let answered = eventually(|| finish(self.fleetctl()?.arg("list-machines"))?.ok());
        answered.with_context(|| format!("{}:\n{}", self.name, self.diagnosis()))?;
        Ok(())
    }

    /// The ID, outside the host, of its first process.
    pub fn init_pid(&self) -> Result<u32> {
        let pids = pids_in(&self.cgroup().join("payload/init.scope"));
        let is_first = |pid: &u32| pid_in_host(*pid) == Some(1);
        pids.into_iter().find(is_first).with_context(|| format!("{} has not booted", self.name))
    }

    /// The API socket, as it is reached from outside until the host next boots.
    pub fn endpoint(&self) -> Result<String> {
        Ok(format!("unix:///proc/{}/root/run/fleet.sock", self.init_pid()?))
    }

    /// A fleetctl command that is aimed at this host. It runs outside the host, in the shared
    /// folder.
    pub fn fleetctl(&self) -> Result<Command> {
        let mut command = self.sandbox.on_network(self.binaries.join("fleetctl"));
        command.env("FLEETCTL_ENDPOINT", self.endpoint()?).current_dir(self.sandbox.shared());
        Ok(command)
    }

    /// A command that runs a shell script inside the host.
    pub fn command(&self, script: &str) -> Result<Command> {
        let mut command = Command::new("nsenter");
        command.args(["--all", "--target", &self.init_pid()?.to_string(), "sh", "-c", script]);
        command.env_clear().env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin").env("HOME", "/root");
        Ok(command)
    }

    /// Runs a shell script inside the host, and returns its standard output if it succeeds.
    pub fn run(&self, script: &str) -> Result<String> {
        finish(&mut self.command(script)?)?.ok().with_context(|| format!("{}: {script}", self.name))
    }

    /// Each service's processes, oldest first, by their IDs outside the host. They come from the
    /// kernel, and so do not depend on what fleetd or systemd believe.
    pub fn processes(&self) -> BTreeMap<String, Vec<u32>> {
        let mut found = BTreeMap::new();
        let mut pending = vec![self.cgroup()];
        while let Some(cgroup) = pending.pop() {
            let name = cgroup.file_name().unwrap_or_default().to_string_lossy().into_owned();
            if name.ends_with(".service") {
                let mut pids = pids_in(&cgroup);
                pids.extend(podman::cgroups_in(&cgroup).flat_map(|part| pids_in(&part)));
                // The outer IDs wrap round in a long run, and those in a host's namespace do not.
                pids.sort_by_cached_key(|&pid| pid_in_host(pid).unwrap_or(u32::MAX));
                if !pids.is_empty() {
                    found.insert(name, pids);
                }
            }
            pending.extend(subfolders(&cgroup));
        }
        found
    }

    /// A file of `/proc/self` as the host's first process sees it, such as `mounts` or `net/unix`.
    pub fn kernel_file(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(format!("/proc/{}/{name}", self.init_pid()?))?)
    }

    /// A service's oldest process.
    pub fn main_process(&self, service: &str) -> Option<u32> {
        self.processes().get(service)?.first().copied()
    }

    /// How many times systemd has reloaded since it booted.
    pub fn reloads(&self) -> Result<usize> {
        let runs = self.run("cat /run/lab-reloads")?.len();
        ensure!(runs > 0, "the generator has not run");
        Ok(runs - 1)
    }

    /// fleetd's log, or if that cannot be had, the console.
    pub fn diagnosis(&self) -> String {
        // Why a container has not started is in its own unit's log.
        let units = if self.has_podman { "" } else { "--unit fleet --unit fleet-fence" };
        let script = &format!("journalctl {units} --output short-precise --lines 120 --no-pager");
        self.run(script).unwrap_or_else(|_| self.console())
    }
}

/// It is this computer's own root folder, unless `LAB_ROOT` names another or Podman is needed.
fn distribution(blueprint: &Blueprint) -> Result<PathBuf> {
    if blueprint.has_podman {
        return podman::distribution();
    }
    Ok(std::env::var_os("LAB_ROOT").map_or("/".into(), PathBuf::from))
}

/// The ID that a process has in its own host. One that has ended has none.
fn pid_in_host(pid: u32) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let ids = status.lines().find(|line| line.starts_with("NSpid:"))?;
    ids.rsplit('\t').next()?.parse().ok()
}

/// The processes that are directly in a cgroup. One that has vanished has none.
fn pids_in(cgroup: &Path) -> Vec<u32> {
    let text = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    text.lines().filter_map(|line| line.parse().ok()).collect()
}
