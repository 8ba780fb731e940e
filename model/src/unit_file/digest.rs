//! The two digests of a unit file.

use std::fmt;
use std::str::FromStr;

use crate::InvalidName;

/// SHA-1 of the canonical text. Users see it, and only a change of it restarts a unit.
pub type UnitHash = Sum<20>;
/// SHA-256 of the text as submitted, and of its reading if that matters. The registry stores the
/// text under it.
pub type TextId = Sum<32>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sum<const N: usize>(pub [u8; N]);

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
