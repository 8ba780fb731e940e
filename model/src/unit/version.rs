//! A unit's version: the identity of everything that the unit is given.
//!
//! A change of version is the only thing that replaces a running unit, and a unit is ready only
//! when its machine reports the version that was asked for.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

use crate::unit_file::digest::{Sum, UnitHash};

/// Identifies a unit's text together with its [`Manifest`]. Users see it as the unit's hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(UnitHash);

/// What a unit is given besides its text. A host keeps it, so that a restarted agent can work out
/// the whole version of what it finds running. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest(BTreeSet<Input>);

/// One thing that a unit is given.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Input {
    pub kind: InputKind,
    pub name: String,
    /// This changes when the content does. It is a digest, or a secret's generation.
    pub identity: String,
}

/// The kinds of thing that a unit can be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InputKind {
    File,
    Artifact,
    Secret,
}

impl InputKind {
    /// This is hashed into versions, so a change to it would restart units.
    fn label(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Artifact => "artifact",
            Self::Secret => "secret",
        }
    }
}

impl Manifest {
    /// Whether the unit is given nothing but its text.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<Input> for Manifest {
    fn from_iter<I: IntoIterator<Item = Input>>(inputs: I) -> Self {
        Self(inputs.into_iter().collect())
    }
}

impl Version {
    /// A unit that has only text has the hash of that text as its version. That is the hash that
    /// fleet and every release have given it, so an upgrade restarts nothing.
    pub fn of(text: UnitHash, manifest: &Manifest) -> Self {
        if manifest.is_empty() {
            return Self(text);
        }
        let mut digest = Sha1::new_with_prefix(text.0);
        for input in &manifest.0 {
            for part in [input.kind.label(), &input.name, &input.identity] {
                // The length keeps the end of one part from passing for the start of the next.
                digest.update((part.len() as u64).to_be_bytes());
                digest.update(part);
            }
        }
        Self(Sum(digest.finalize().into()))
    }

    /// The version as records store it.
    pub fn to_bytes(self) -> Vec<u8> {
        let Self(Sum(bytes)) = self;
        bytes.to_vec()
    }
}

impl TryFrom<&[u8]> for Version {
    type Error = std::array::TryFromSliceError;

    fn try_from(bytes: &[u8]) -> Result<Self, Self::Error> {
        bytes.try_into().map(Self)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::unit_file::file::UnitFile;

    fn version(inputs: &[(InputKind, &str, &str)]) -> Version {
        let text = UnitFile::parse("[Service]\nExecStart=/bin/true\n").unwrap().hash();
        let inputs = inputs.iter().map(|&(kind, name, identity)| Input {
            kind,
            name: name.into(),
            identity: identity.into(),
        });
        Version::of(text, &inputs.collect())
    }

    #[test]
    fn a_unit_with_only_text_has_the_hash_of_that_text() {
        let file = UnitFile::parse("[Service]\nExecStart=/bin/true\n").unwrap();
        assert_eq!(version(&[]).to_string(), file.hash().to_string());
    }

    #[test]
    fn every_part_of_every_input_counts() {
        let versions = BTreeSet::from([
            version(&[]),
            version(&[(InputKind::File, "ab", "c")]),
            version(&[(InputKind::File, "a", "bc")]),
            version(&[(InputKind::File, "a", "bd")]),
            version(&[(InputKind::Secret, "a", "bd")]),
        ]);
        assert_eq!(versions.len(), 5);
    }

    #[test]
    fn the_order_of_inputs_does_not_count() {
        let file = (InputKind::File, "nginx.conf", "1f");
        let secret = (InputKind::Secret, "password", "3");
        assert_eq!(version(&[file, secret]), version(&[secret, file]));
    }
}
