//! A machine's metadata: the labels by which units choose their machines.

use std::collections::BTreeMap;

use super::id::MachineId;
use crate::name::InvalidName;

/// The limit on a key, and on a value.
const MAX_METADATA_BYTES: usize = 1024;

/// A machine's labels, as values by key.
pub type Metadata = BTreeMap<String, String>;

/// An operator's change to one key of one machine's metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MetadataChange {
    pub machine: MachineId,
    pub key: String,
    /// With no value, the change hides the key.
    pub value: Option<String>,
}

impl MetadataChange {
    /// Fails if the key, the value or the machine's ID is not valid.
    pub fn new(machine: &str, key: &str, value: Option<String>) -> Result<Self, InvalidName> {
        check_key(key)?;
        if let Some(value) = &value {
            check_value(value)?;
        }
        Ok(Self { machine: machine.parse()?, key: key.to_owned(), value })
    }
}

/// Fails unless every key and every value is valid.
pub fn check_metadata(metadata: &Metadata) -> Result<(), InvalidName> {
    metadata.iter().try_for_each(|(key, value)| check_key(key).and(check_value(value)))
}

/// Fails unless the text can be a metadata key.
pub(crate) fn check_key(key: &str) -> Result<(), InvalidName> {
    let is_plain = key.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    if key.is_empty() || key.len() > MAX_METADATA_BYTES || !is_plain {
        let reason = format!("use 1 to {MAX_METADATA_BYTES} letters, digits and _ . -");
        return Err(InvalidName::new("metadata key", key, reason));
    }
    Ok(())
}

fn check_value(value: &str) -> Result<(), InvalidName> {
    if value.is_empty() || value.len() > MAX_METADATA_BYTES || value.contains(char::is_control) {
        let reason = format!("use 1 to {MAX_METADATA_BYTES} bytes of text on one line");
        return Err(InvalidName::new("metadata value", value, reason));
    }
    Ok(())
}
