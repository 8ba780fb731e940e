//! Reads what fleetd must know of a container or a pod.

use super::kind::QuadletKind;
use crate::discovery::port::{PortName, PortRequest};
use crate::name::UnitName;
use crate::unit_file::file::UnitFile;

/// The `[Container]` or `[Pod]` section of one unit.
#[derive(Clone, Copy)]
pub struct Container<'a> {
    unit: &'a UnitName,
    file: &'a UnitFile,
    kind: QuadletKind,
}

impl<'a> Container<'a> {
    /// It is `None` unless the unit is a container or a pod.
    pub fn of(unit: &'a UnitName, file: &'a UnitFile) -> Option<Self> {
        let kind = unit.quadlet_kind().filter(|kind| kind.has_processes())?;
        Some(Self { unit, file, kind })
    }

    pub fn is_pod(self) -> bool {
        self.kind == QuadletKind::Pod
    }

    /// The name that the file gives it in Podman, as it is written.
    pub fn given_name(self) -> Option<&'a str> {
        self.last(if self.is_pod() { "PodName" } else { "ContainerName" })
    }

    /// Its name in Podman. The default is Podman's own.
    pub fn name(self) -> String {
        match self.given_name() {
            Some(name) => self.unit.expand(&name.replace("%I", "%i").replace("%P", "%p")),
            None => format!("systemd-{}", self.unit.flat_stem()),
        }
    }

    /// Whether Podman runs a health check of its own in it.
    pub(crate) fn has_health_command(self) -> bool {
        self.last("HealthCmd").is_some_and(|command| !command.eq_ignore_ascii_case("none"))
    }

    /// Whether its ports belong to a pod or to another container, which alone can publish them.
    pub(crate) fn joins_another_network(self) -> bool {
        let is_of_container = |it: &str| it.ends_with(".container") || it.starts_with("container:");
        self.last("Pod").is_some() || self.values("Network").any(is_of_container)
    }

    /// Whether fleetd must have Podman publish this `Port=` on the host.
    pub fn must_publish(self, name: &PortName, request: PortRequest) -> bool {
        let is_mentioned = |published: &str| {
            let mut words = published.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            let host_port = published.rsplit(':').nth(1);
            words.any(|word| word == name.variable())
                || matches!(request, PortRequest::Fixed(it) if host_port == Some(&it.to_string()))
        };
        let has_own_network =
            !self.joins_another_network() && !self.values("Network").any(|it| it == "host");
        has_own_network && !self.values("PublishPort").any(is_mentioned)
    }

    /// Whether its processes stay in the unit's cgroup, where systemd can kill them.
    pub fn stays_in_cgroup(self) -> bool {
        let mode_keeps_it = matches!(self.last("CgroupsMode"), None | Some("split" | "disabled"));
        let moves_it = |arguments: &str| {
            let mut flags = arguments.split([' ', '=']);
            flags.any(|flag| matches!(flag, "--cgroups" | "--cgroup-parent"))
        };
        !self.is_pod() && mode_keeps_it && !self.values("PodmanArgs").any(moves_it)
    }

    /// The value that counts, of a key that takes one.
    pub fn last(self, key: &'a str) -> Option<&'a str> {
        self.values(key).last().map(|value| value.trim_matches('"'))
    }

    pub fn values(self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.file.values(self.kind.section(), key)
    }
}
