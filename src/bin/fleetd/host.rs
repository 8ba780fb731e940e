//! What fleetd reads of the host that it runs on, and where it keeps things there.

use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use fleet_agent::SystemdScope;
use fleet_bootstrap::current_address;
use fleet_model::{MachineId, Resource, Resources};

use crate::config::Config;

/// The ID that systemd has given this host.
pub fn machine_id() -> Result<MachineId> {
    let advice = "cannot use /etc/machine-id; run systemd-machine-id-setup";
    let text = fs::read_to_string("/etc/machine-id").context(advice)?;
    text.trim().parse().context(advice)
}

/// The hostname as it is now.
pub fn hostname() -> Result<String> {
    let path = "/proc/sys/kernel/hostname";
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    Ok(text.trim().to_owned())
}

/// The address to list for this machine now.
pub fn address(config: &Config) -> Option<IpAddr> {
    current_address(config.public_ip, config.identity.as_ref())
}

/// Where this program is installed, even if an upgrade has since replaced the file.
pub fn program() -> Result<PathBuf> {
    let path = std::env::current_exe().context("cannot find fleetd's own program")?;
    match path.to_str().and_then(|path| path.strip_suffix(" (deleted)")) {
        Some(replaced) => Ok(replaced.into()),
        None => Ok(path),
    }
}

/// The configured resources, with the host's memory and cores where those are not configured.
pub fn resources(config: &Config) -> Result<Resources> {
    let cores = std::thread::available_parallelism().context("cannot count the cores")?;
    let detected: Resources = format!("cpu={cores},memory={}M", memory_mebibytes()?).parse()?;
    let mut resources = config.resources.clone();
    for resource in [Resource::Cpu, Resource::Memory] {
        resources.default_to(&resource, detected.get(&resource));
    }
    Ok(resources)
}

fn memory_mebibytes() -> Result<u64> {
    let meminfo = fs::read_to_string("/proc/meminfo").context("cannot read /proc/meminfo")?;
    let total = meminfo.lines().find_map(|line| line.strip_prefix("MemTotal:")?.strip_suffix("kB"));
    let kibibytes = total.and_then(|number| number.trim().parse::<u64>().ok());
    Ok(kibibytes.context("/proc/meminfo has no MemTotal")? / 1024)
}

/// The directories that a reboot empties. They differ between the system's systemd and a user's.
pub struct RuntimeDirectories {
    /// `/run`, or the user's own.
    pub root: PathBuf,
    /// Where systemd looks for the units of this boot.
    pub unit_links: PathBuf,
}

/// The runtime directories of the systemd that the daemon uses.
pub fn runtime_directories(config: &Config) -> Result<RuntimeDirectories> {
    if config.systemd_scope == SystemdScope::System {
        let unit_links = "/run/systemd/system".into();
        return Ok(RuntimeDirectories { root: "/run".into(), unit_links });
    }
    let advice =
        "systemd_user needs XDG_RUNTIME_DIR; run fleetd as a service of that user's systemd";
    let root = PathBuf::from(std::env::var_os("XDG_RUNTIME_DIR").context(advice)?);
    Ok(RuntimeDirectories { unit_links: root.join("systemd/user"), root })
}

/// Where the daemon keeps what must outlast a reboot. It is apart from the host's keys, of which
/// operators keep old copies.
pub fn persistent_directory(config: &Config) -> Result<PathBuf> {
    if config.systemd_scope == SystemdScope::System {
        return Ok("/var/lib/fleetd".into());
    }
    if let Some(state_home) = std::env::var_os("XDG_STATE_HOME") {
        return Ok(PathBuf::from(state_home).join("fleetd"));
    }
    let home = std::env::home_dir().context("systemd_user needs HOME or XDG_STATE_HOME")?;
    Ok(home.join(".local/state/fleetd"))
}

/// The path of the API's unix socket.
pub fn api_socket(config: &Config) -> Result<PathBuf> {
    let default = runtime_directories(config)?.root.join("fleet.sock");
    Ok(config.api_socket.clone().unwrap_or(default))
}
