//! What the daemon reads of the machine that it runs on.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::path::PathBuf;

use anyhow::{Context, Result};
use fleet_model::{MachineId, Resource, Resources};

use crate::config::Config;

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

/// The address that the default route sends from, if there is such a route.
pub fn default_route_ip() -> Option<IpAddr> {
    // Connecting a UDP socket only consults the routing table. No packet is sent.
    const OFF_ANY_NETWORK: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    socket.connect((OFF_ANY_NETWORK, 9)).ok()?;
    socket.local_addr().ok().map(|address| address.ip())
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

pub fn api_socket(config: &Config) -> Result<PathBuf> {
    Ok(config.api_socket.clone().unwrap_or(runtime(config.systemd_user)?.root.join("fleet.sock")))
}
