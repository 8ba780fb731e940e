//! The digests of a unit file, and of the files that come with it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::name::InvalidName;

/// The SHA-1 of the canonical text. It is the version of a unit that is given nothing else.
pub type UnitHash = Sum<20>;
/// The SHA-256 of the text as submitted, and of its reading and its manifest if it has those. The
/// registry stores the text under it.
pub type TextId = Sum<32>;

/// The SHA-256 of a stored file or an artifact.
pub type ContentDigest = Sum<32>;

/// A digest of `N` bytes. It is written in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sum<const N: usize>(pub [u8; N]);

impl UnitHash {
    pub(super) fn of(canonical: &str) -> Self {
        Self(Sha1::digest(canonical).into())
    }
}

impl Sum<32> {
    /// The SHA-256 of the bytes.
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The ID of a text together with its manifest. The two NULs keep it apart from all others.
    pub(super) fn with_manifest(self, manifest: ContentDigest) -> Self {
        Self::of_bytes(&[&[0, 0][..], &self.0, &manifest.0].concat())
    }

    pub(super) fn of(text: &str) -> Self {
        Self::of_bytes(text.as_bytes())
    }

    /// The ID of a text that is stored with a mark. No text holds a NUL, so no other has this ID.
    pub(super) fn of_marked(text: &str) -> Self {
        let mut digest = Sha256::new();
        digest.update("\0");
        digest.update(text);
        Self(digest.finalize().into())
    }
}

impl<const N: usize> Default for Sum<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> fmt::Display for Sum<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl<const N: usize> TryFrom<&[u8]> for Sum<N> {
    type Error = std::array::TryFromSliceError;

    fn try_from(bytes: &[u8]) -> Result<Self, Self::Error> {
        bytes.try_into().map(Self)
    }
}

impl<const N: usize> FromStr for Sum<N> {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let mut bytes = [0; N];
        hex::decode_to_slice(text, &mut bytes)
            .map_err(|error| InvalidName::new("digest", text, error.to_string()))?;
        Ok(Self(bytes))
    }
}

impl<const N: usize> Serialize for Sum<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, const N: usize> Deserialize<'de> for Sum<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
