//! The description of a lab that is yet to be built.

use std::path::PathBuf;

/// What a lab is to consist of.
#[derive(Clone)]
pub struct Blueprint {
    /// A folder with `fleetd` and `fleetctl`. Hosts see it as `/usr/local/bin`.
    pub binaries: PathBuf,
    /// For each host, lines to add to its fleet.conf.
    pub hosts: Vec<String>,
    /// How many etcd members run beside the hosts.
    pub etcd_members: u8,
    /// Further flags for each of those members.
    pub etcd_flags: Vec<String>,
    /// Bare hosts have nothing of fleetd's but their lines of fleet.conf, and can install packages.
    pub is_bare: bool,
    /// Such hosts boot the distribution that `LAB_PODMAN_ROOT` names, and can run containers.
    pub has_podman: bool,
}

impl Blueprint {
    /// Describes hosts that have fleetd installed, and one etcd member.
    pub fn new(binaries: impl Into<PathBuf>, hosts: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            binaries: binaries.into(),
            hosts: hosts.into_iter().map(Into::into).collect(),
            etcd_members: 1,
            etcd_flags: Vec::new(),
            is_bare: false,
            has_podman: false,
        }
    }
}
