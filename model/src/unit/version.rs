//! A unit's version: the identity of everything that the unit is given.
//!
//! A change of version is the only thing that replaces a running unit, and a unit is ready only
//! when its machine reports the version that was asked for.

use std::fmt;

use sha1::{Digest, Sha1};

use crate::unit_file::digest::{ContentDigest, Sum, UnitHash};

/// Identifies a unit's text together with its manifest. Users see it as the unit's hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(UnitHash);

impl Version {
    /// A unit that has only text has the hash of that text as its version. That is the hash that
    /// fleet and every release have given it, so an upgrade restarts nothing.
    pub(crate) fn of(text: UnitHash, manifest: Option<ContentDigest>) -> Self {
        let Some(manifest) = manifest else { return Self(text) };
        Self(Sum(Sha1::new_with_prefix(text.0).chain_update(manifest.0).finalize().into()))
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
