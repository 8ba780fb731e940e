//! What the daemon reads of the machine that it runs on.

use std::convert::Infallible;
use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use fleet_bootstrap::current_address;
use fleet_link::Registration;
use fleet_model::{MachineId, Resource, Resources};
use tokio::sync::watch;

use crate::config::Config;

/// How often the hostname and the address are read again.
const LOOK_EVERY: Duration = Duration::from_secs(5);

pub fn machine_id() -> Result<MachineId> {
    let fix = "cannot use /etc/machine-id; run systemd-machine-id-setup";
    fs::read_to_string("/etc/machine-id").context(fix)?.trim().parse().context(fix)
}

/// Where this program is installed, even if an upgrade has since replaced the file.
pub fn program() -> Result<PathBuf> {
    let path = std::env::current_exe().context("cannot find fleetd's own program")?;
    Ok(path
        .to_str()
        .and_then(|path| path.strip_suffix(" (deleted)"))
        .map_or(path.clone(), Into::into))
}

pub fn hostname() -> Result<String> {
    let path = "/proc/sys/kernel/hostname";
    Ok(fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?.trim().to_owned())
}

/// The configured resources, with the machine's memory and cores where they are not named.
pub fn resources(mut configured: Resources) -> Result<Resources> {
    let cores = std::thread::available_parallelism().context("cannot count the cores")?;
    let meminfo = fs::read_to_string("/proc/meminfo").context("cannot read /proc/meminfo")?;
    let total = meminfo.lines().find_map(|line| line.strip_prefix("MemTotal:")?.strip_suffix("kB"));
    let kibibytes: u64 =
        total.and_then(|n| n.trim().parse().ok()).context("/proc/meminfo has no MemTotal")?;
    let detected: Resources = format!("cpu={cores},memory={}M", kibibytes / 1024).parse()?;
    for resource in [Resource::Cpu, Resource::Memory] {
        configured.default_to(&resource, detected.get(&resource));
    }
    Ok(configured)
}

/// Keeps the hostname and the address in `member` equal to the host's. Only a change wakes the
/// tasks that watch it, so a host that stays as it is writes nothing to etcd.
pub async fn follow(config: &Config, member: &watch::Sender<Registration>) -> Infallible {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let listed = member.borrow().presence.clone();
        let mut current = listed.clone();
        match hostname() {
            Ok(hostname) => current.hostname = hostname,
            Err(error) => tracing::warn!("{error:#}"),
        }
        // A host that has no route for a moment is most likely to get the same address back.
        current.public_ip = address(config).or(listed.public_ip);
        if current != listed {
            let address = current.public_ip.map_or("no address".into(), |ip| ip.to_string());
            tracing::info!("this machine is now {} at {address}", current.hostname);
            member.send_modify(|member| member.presence = current);
        }
    }
}

/// The address to list for this machine now.
pub fn address(config: &Config) -> Option<IpAddr> {
    current_address(config.public_ip, config.identity.as_ref())
}

/// The folders that differ between the system's systemd and a user's.
pub struct Runtime {
    pub root: PathBuf,
    pub unit_links: PathBuf,
}

pub fn runtime(systemd_user: bool) -> Result<Runtime> {
    if !systemd_user {
        return Ok(Runtime { root: "/run".into(), unit_links: "/run/systemd/system".into() });
    }
    let fix = "systemd_user needs XDG_RUNTIME_DIR; run fleetd as a service of that user's systemd";
    let root = PathBuf::from(std::env::var_os("XDG_RUNTIME_DIR").context(fix)?);
    Ok(Runtime { unit_links: root.join("systemd/user"), root })
}

/// Where the daemon keeps what must outlast a reboot. It is apart from the host's keys, of which
/// operators keep old copies.
pub fn lasting_directory(systemd_user: bool) -> Result<PathBuf> {
    if !systemd_user {
        return Ok("/var/lib/fleetd".into());
    }
    let default = || Some(std::env::home_dir()?.join(".local/state"));
    let root = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).or_else(default);
    Ok(root.context("systemd_user needs HOME or XDG_STATE_HOME")?.join("fleetd"))
}

pub fn api_socket(config: &Config) -> Result<PathBuf> {
    Ok(config.api_socket.clone().unwrap_or(runtime(config.systemd_user)?.root.join("fleet.sock")))
}
