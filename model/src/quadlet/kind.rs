//! The kinds of Quadlet file that fleetd runs.

use super::podman::PodmanVersion;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuadletKind {
    Container,
    Pod,
    Volume,
    Network,
    Image,
}

impl QuadletKind {
    pub(crate) const ALL: [Self; 5] =
        [Self::Container, Self::Pod, Self::Volume, Self::Network, Self::Image];

    pub(crate) fn of_suffix(suffix: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.suffix() == suffix)
    }

    pub(crate) fn suffix(self) -> &'static str {
        match self {
            Self::Container => "container",
            Self::Pod => "pod",
            Self::Volume => "volume",
            Self::Network => "network",
            Self::Image => "image",
        }
    }

    /// The section that holds Podman's keys.
    pub(crate) fn section(self) -> &'static str {
        match self {
            Self::Container => "Container",
            Self::Pod => "Pod",
            Self::Volume => "Volume",
            Self::Network => "Network",
            Self::Image => "Image",
        }
    }

    /// Podman 4.8 has brought `.image` and `GlobalArgs=`, which any container may need.
    pub(crate) fn oldest_podman(self) -> PodmanVersion {
        match self {
            Self::Pod => PodmanVersion::new(5, 0),
            _ => PodmanVersion::new(4, 8),
        }
    }

    /// Whether it has processes, so that whatever refers to it must run beside it. The other kinds
    /// only make something, which each unit that needs it can do for itself.
    pub fn has_processes(self) -> bool {
        matches!(self, Self::Container | Self::Pod)
    }
}
