//! What a host needs in order to run containers, being one itself.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::node::subfolders;

/// Podman sets up bridges in the host's own network namespace, and crun filters devices with BPF.
pub(crate) const NSPAWN_VARIABLE: &str = "SYSTEMD_NSPAWN_API_VFS_WRITABLE=network";
pub(crate) const NSPAWN_FLAGS: [&str; 2] =
    ["--capability=CAP_NET_ADMIN", "--system-call-filter=bpf"];

/// A host has no keyring and may have no cgroup controllers, and the lab's registries speak no TLS.
pub(crate) const FILES: [(&str, &str); 5] = [
    (
        "/etc/containers/containers.conf",
        "[containers]\nkeyring=false\npids_limit=0\ndefault_ulimits=[]\n",
    ),
    ("/etc/containers/policy.json", r#"{"default": [{"type": "insecureAcceptAnything"}]}"#),
    (
        "/etc/containers/registries.conf",
        "[[registry]]\nlocation='10.77.0.1:5000'\ninsecure=true\n\
         [[registry]]\nlocation='10.77.0.1:5001'\ninsecure=true\n",
    ),
    ("/etc/hosts", "127.0.0.1 localhost\n"),
    ("/etc/resolv.conf", "nameserver 127.0.0.1\n"),
];

/// Debian 12's Podman has no Quadlet, so these hosts do not take their programs from this computer.
pub(crate) fn distribution() -> Result<PathBuf> {
    let root = std::env::var_os("LAB_PODMAN_ROOT");
    root.map(PathBuf::from).context("set LAB_PODMAN_ROOT=$(scripts/debian-root trixie)")
}

/// The cgroups in which a service has its container and the container's monitor.
pub(crate) fn cgroups_in(service: &Path) -> impl Iterator<Item = PathBuf> {
    subfolders(service).into_iter().filter(|folder| {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        name == "runtime" || name.starts_with("libpod-payload-")
    })
}
