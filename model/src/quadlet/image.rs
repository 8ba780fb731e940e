//! References to images, and the pins that keep a version of a unit on one digest.
//!
//! The first machine that pulls a tag for a unit's text stores the digest that it got. Every other
//! machine pulls that digest, for as long as a unit or a revision has that text.

use std::fmt;
use std::str::FromStr;

use super::kind::QuadletKind;
use super::mentions::{file_of, resolve};
use crate::name::{InvalidName, UnitName};
use crate::unit_file::digest::{ContentDigest, UnitHash};
use crate::unit_file::file::UnitFile;

/// An image as Podman's commands take it, such as `quay.io/shop/api:2`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageRef(String);

/// Where a unit's image is named.
pub enum ImageSource {
    Direct(ImageRef),
    /// In this `.image` file, which travels with the unit.
    File(UnitName),
    /// It holds a variable or a specifier that systemd fills in when the unit starts, so it is
    /// neither pulled ahead nor pinned.
    AtStart,
}

impl ImageSource {
    /// Reads the `Image=` of a container or an image. It is `None` for any other unit.
    pub fn of(unit: &UnitName, file: &UnitFile) -> Option<Self> {
        let kind = unit.quadlet_kind()?;
        if !matches!(kind, QuadletKind::Container | QuadletKind::Image) {
            return None;
        }
        let written = file.values(kind.section(), "Image").last()?.trim_matches('"');
        let expanded = unit.expand(written);
        Some(match resolve(unit, written) {
            Ok(name) if name.quadlet_kind() == Some(QuadletKind::Image) => Self::File(name),
            _ if expanded.contains(['$', '%']) => Self::AtStart,
            _ => Self::Direct(ImageRef(expanded)),
        })
    }
}

impl ImageRef {
    /// The name without its tag and its digest.
    pub fn repository(&self) -> &str {
        let name = self.0.strip_prefix("docker://").unwrap_or(&self.0);
        let name = name.split_once('@').map_or(name, |(name, _)| name);
        match name.rsplit_once(':') {
            Some((repository, tag)) if !tag.contains('/') => repository,
            _ => name,
        }
    }

    /// The registry's host and port. A short name, such as `nginx`, has none.
    pub fn registry(&self) -> Option<&str> {
        let (first, _) = self.repository().split_once('/')?;
        (first.contains(['.', ':']) || first == "localhost").then_some(first)
    }

    /// Whether it has been built or loaded on the host, so that no registry has it.
    pub fn is_local(&self) -> bool {
        self.registry() == Some("localhost")
    }

    /// Whether it is a tag in a registry, and so may come to mean another image.
    pub fn can_move(&self) -> bool {
        let transports = ["dir:", "oci:", "oci-archive:", "docker-archive:", "docker-daemon:"];
        let is_file = transports.iter().any(|transport| self.0.starts_with(transport));
        !is_file && !self.is_local() && !self.0.contains('@')
    }

    /// The same repository's image that has this digest.
    pub fn at(&self, digest: ContentDigest) -> Self {
        Self(format!("{}@sha256:{digest}", self.repository()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ImageRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Names one pin. It leaves out a unit's other files and its secrets, so that a new password or a
/// changed config does not bring a new image with it. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PinId {
    /// The pin is kept for as long as this text is in use.
    pub text: UnitHash,
    /// This tells apart the instances that name different images, and versions of an `.image` file.
    image: ContentDigest,
}

impl PinId {
    /// The pin of the unit's image, if it has one.
    pub fn of(unit: &UnitName, file: &UnitFile) -> Option<Self> {
        let image = match ImageSource::of(unit, file)? {
            ImageSource::Direct(reference) => reference.0,
            ImageSource::AtStart => return None,
            ImageSource::File(name) => {
                let stored = file.manifest().files.get(&file_of(name.as_str()).parse().ok()?)?;
                format!("{name} {}", stored.digest)
            }
        };
        Some(Self { text: file.hash(), image: ContentDigest::of_bytes(image.as_bytes()) })
    }
}

impl FromStr for PinId {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let invalid = || InvalidName::new("pin", text, "write two digests with a - between them");
        let (hash, image) = text.split_once('-').ok_or_else(invalid)?;
        Ok(Self { text: hash.parse()?, image: image.parse()? })
    }
}

impl fmt::Display for PinId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.text, self.image)
    }
}
