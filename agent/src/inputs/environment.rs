//! The options by which systemd gives a service its ports, and the names of the services that it uses.
//!
//! They name files that the agent keeps, so a restart by systemd needs no agent.

use fleet_model::UnitSpec;

use super::layout::{HOSTS, Layout, PORTS};
use crate::names;

/// The lines that the agent adds to the unit's file.
pub(crate) fn discovery_options(spec: &UnitSpec) -> String {
    if spec.runtime.discovery.is_none() || !names::is_service(&spec.name) {
        return String::new();
    }
    let name = Layout::plain_name(&spec.name);
    let mut options = Vec::new();
    // Podman mounts a container's hosts file, and must itself run in the host's mount namespace.
    if spec.name.quadlet_kind().is_none() {
        options = name_options(spec, &format!("%t/fleet/{HOSTS}/{name}"));
    }
    if !spec.discovery().ports.is_empty() {
        options.push(format!("EnvironmentFile=%t/fleet/{PORTS}/{name}"));
    }
    if options.is_empty() { String::new() } else { format!("[Service]\n{}\n", options.join("\n")) }
}

/// The assignments that make a service resolve names by that file.
pub(super) fn name_options(spec: &UnitSpec, hosts_file: &str) -> Vec<String> {
    if spec.discovery().uses.is_empty() {
        return Vec::new();
    }
    vec![
        format!("BindReadOnlyPaths={hosts_file}:/etc/hosts"),
        // Without this, glibc may give only the first of a name's addresses.
        "Environment=RESOLV_MULTI=on".into(),
        // nscd would answer from the host's own file.
        "InaccessiblePaths=-/run/nscd".into(),
    ]
}
