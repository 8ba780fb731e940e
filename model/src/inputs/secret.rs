//! A secret's name and value, and how a unit asks for one.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::name::InvalidName;

/// The size of the largest value.
pub const MAX_SECRET_BYTES: usize = 64 * 1024;
const MAX_NAME_BYTES: usize = 63;

/// A secret's name. It is also the name of a file and of a systemd credential.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SecretName(String);

impl SecretName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for SecretName {
    type Err = InvalidName;

    fn from_str(name: &str) -> Result<Self, InvalidName> {
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if starts_well && is_plain && name.len() <= MAX_NAME_BYTES {
            return Ok(Self(name.into()));
        }
        let reason = format!(
            "use up to {MAX_NAME_BYTES} letters, digits, dots, - and _, and start with a letter or digit"
        );
        // Whoever writes `name=value` has put the value where an error must not repeat it.
        let shown = name.split_once('=').map_or(name.into(), |(name, _)| format!("{name}=…"));
        Err(InvalidName::new("secret name", &shown, reason))
    }
}

impl TryFrom<String> for SecretName {
    type Error = InvalidName;

    fn try_from(name: String) -> Result<Self, InvalidName> {
        name.parse()
    }
}

impl fmt::Display for SecretName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Tells a secret's values apart, and says nothing of what they are.
///
/// It is the time of the `secret set`, in milliseconds since 1970. A plain count would start again
/// after a deletion or a restore, and a host would then take its old copy for the new value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Generation(pub u64);

impl Generation {
    /// When the value was set, as people read it.
    pub fn date(self) -> String {
        // The formatter takes no year after 9999.
        const LATEST_SECONDS: u64 = 253_402_300_799;
        let time = UNIX_EPOCH + Duration::from_secs((self.0 / 1000).min(LATEST_SECONDS));
        humantime::format_rfc3339_seconds(time).to_string()
    }
}

/// One value of one secret. It is written `NAME/GENERATION`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ValueId {
    pub name: SecretName,
    pub generation: Generation,
}

impl FromStr for ValueId {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let invalid = || InvalidName::new("value of a secret", text, "write NAME/GENERATION");
        let (name, number) = text.split_once('/').ok_or_else(invalid)?;
        let generation = Generation(number.parse().map_err(|_| invalid())?);
        Ok(Self { name: name.parse()?, generation })
    }
}

impl fmt::Display for ValueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.name, self.generation.0)
    }
}

/// A secret's value in the clear. It cannot be printed or serialised by accident.
#[derive(Clone, PartialEq, Eq)]
pub struct SecretValue(Arc<[u8]>);

impl SecretValue {
    pub fn new(bytes: impl Into<Arc<[u8]>>) -> Self {
        Self(bytes.into())
    }

    /// The value itself, exactly as it was set.
    pub fn expose(&self) -> &[u8] {
        &self.0
    }

    /// The value for a variable or a header, if it is text that systemd takes.
    ///
    /// The line end that `echo` or an editor has added is left off. systemd would log any other value
    /// as it rejected it.
    pub fn expose_as_text(&self) -> Option<&str> {
        let text = std::str::from_utf8(&self.0).ok()?;
        let text = text.strip_suffix("\r\n").or_else(|| text.strip_suffix('\n')).unwrap_or(text);
        let is_noncharacter =
            |c: char| ('\u{fdd0}'..='\u{fdef}').contains(&c) || u32::from(c) & 0xfffe == 0xfffe;
        let is_refused = |c: char| (c.is_control() && !"\n\t".contains(c)) || is_noncharacter(c);
        (!text.contains(is_refused)).then_some(text)
    }
}

impl fmt::Debug for SecretValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(a secret)")
    }
}

/// A value as it is stored: encrypted, and bound to its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SealedValue {
    /// The ID of the key that opens it.
    pub key: String,
    pub nonce: Vec<u8>,
    pub ciphertext: Vec<u8>,
}

/// One secret that a `Secret=` names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretUse {
    pub name: SecretName,
    /// The environment variables that have the value too.
    pub variables: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_text_without_its_last_line_end() {
        let text = |bytes: &[u8]| SecretValue::new(bytes).expose_as_text().map(str::to_owned);
        assert_eq!(text(b"pw\r\n").as_deref(), Some("pw"));
        assert_eq!(text(b"a\nb\n\n").as_deref(), Some("a\nb\n"));
        for refused in [&b"a\0b"[..], b"\xff", b"a\x1bb", "\u{ffff}".as_bytes()] {
            assert_eq!(text(refused), None);
        }
    }

    #[test]
    fn an_error_does_not_repeat_a_value_that_was_typed_with_the_name() {
        let error = "db=hunter2".parse::<SecretName>().unwrap_err().to_string();
        assert!(error.contains("db=…") && !error.contains("hunter2"), "{error}");
    }
}
