//! The options that take a unit's files, secrets, ports and names into its container.
//!
//! systemd gives those to the service's own process, which is Podman. Each is passed on as an
//! argument, since every version of the generator has `PodmanArgs=`.

use fleet_model::{Container, UnitSpec};

use crate::inputs::layout::Layout;

/// Where a container finds its secrets. Many images look there by themselves.
const SECRETS_FOLDER: &str = "/run/secrets";

/// The lines to put at the end of the file that the generator is given.
pub(super) fn options(spec: &UnitSpec, container: Container, layout: &Layout) -> String {
    let mut arguments = published_ports(spec, container);
    if container.is_pod() {
        // By default a pod ends with its last container, and so with each update of its only one.
        arguments.push("--exit-policy=continue".into());
        return format!("[Pod]\nPodmanArgs={}\n", arguments.join(" "));
    }

    let variables = spec.discovery().ports.keys().map(|name| name.variable());
    arguments.extend(variables.map(|variable| format!("--env={variable}")));
    arguments.extend(secrets(spec, layout));
    if spec.has_folder() {
        arguments.push(mount(layout.folders_of(&spec.name).display(), "/run/fleet/files"));
    }
    if !spec.discovery().uses.is_empty() {
        arguments.push(mount(layout.hosts_file_of(&spec.name).display(), "/etc/hosts"));
        // Without this, glibc may give only the first of a name's addresses.
        arguments.push("--env=RESOLV_MULTI=on".into());
    }

    let mut text = String::from("[Container]\n");
    if !arguments.is_empty() {
        text += &format!("PodmanArgs={}\n", arguments.join(" "));
    }
    if spec.is_job() {
        // A run's output is its unit's log. So each line must be there once, with none of Podman's.
        text +=
            "LogDriver=passthrough\nGlobalArgs=--events-backend=none\n[Service]\nType=oneshot\n";
    }
    if !container.stays_in_cgroup() {
        // systemd cannot kill such a container when its stop has taken too long.
        let name = container.name();
        text += &format!("[Service]\nExecStopPost=-podman kill {name}\n");
    }
    text
}

fn published_ports(spec: &UnitSpec, container: Container) -> Vec<String> {
    let ports = spec.discovery().ports.iter();
    let unpublished = ports.filter(|(name, request)| container.must_publish(name, **request));
    let variables = unpublished.map(|(name, _)| name.variable());
    variables.map(|variable| format!("--publish=${{{variable}}}:${{{variable}}}")).collect()
}

/// Each is mounted by itself, as their folder is closed to the user that the container may run as.
/// A variable is named with no value, so that Podman takes that from its own environment.
fn secrets(spec: &UnitSpec, layout: &Layout) -> Vec<String> {
    let mut arguments = Vec::new();
    for secret in &spec.runtime.secrets {
        let file = layout.secrets_of(&spec.name).join(secret.name.as_str());
        arguments.push(mount(file.display(), &format!("{SECRETS_FOLDER}/{}", secret.name)));
        arguments.extend(secret.variables.iter().map(|variable| format!("--env={variable}")));
    }
    if !arguments.is_empty() {
        arguments.push(format!("--env=CREDENTIALS_DIRECTORY={SECRETS_FOLDER}"));
    }
    arguments
}

/// `z` lets a container read it on a host that has SELinux.
fn mount(source: impl std::fmt::Display, target: &str) -> String {
    format!("\"--volume={}:{target}:ro,z\"", source.to_string().replace('%', "%%"))
}
