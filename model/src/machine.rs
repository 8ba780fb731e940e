//! Machines: their identity and their metadata.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use crate::InvalidName;

const MAX_ID_CHARS: usize = 64;

pub type Metadata = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MachineId(Arc<str>);

impl MachineId {
    pub const SHORT_CHARS: usize = 8;
    /// As in /etc/machine-id.
    pub const WHOLE_CHARS: usize = 32;

    /// Sorts before every real ID, to start a range from.
    pub fn lowest() -> Self {
        Self("".into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn short(&self) -> &str {
        self.0.get(..Self::SHORT_CHARS).unwrap_or(&self.0)
    }

    /// Whether `MachineID=wanted` means this machine: by its whole ID or its short one.
    pub(crate) fn answers_to(&self, wanted: &MachineId) -> bool {
        self == wanted || self.short() == wanted.as_str()
    }
}

impl FromStr for MachineId {
    type Err = InvalidName;

    fn from_str(id: &str) -> Result<Self, InvalidName> {
        let plain = id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
        if id.is_empty() || id.len() > MAX_ID_CHARS || !plain {
            let reason = format!("use 1 to {MAX_ID_CHARS} letters, digits, - and _");
            return Err(InvalidName::new("machine ID", id, reason));
        }
        Ok(Self(id.into()))
    }
}

impl fmt::Display for MachineId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What a running daemon says of its machine. It lasts as long as the daemon's lease.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Presence {
    pub hostname: String,
    pub public_ip: Option<IpAddr>,
    pub metadata: Metadata,
    pub version: String,
    /// Tells a restarted daemon from a second host that has the same ID.
    pub instance: String,
}

/// What operators have set for a machine. It outlives the machine's daemon.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MachineSettings {
    /// `None` hides a key that the machine's configuration sets.
    pub metadata: BTreeMap<String, Option<String>>,
}

/// A machine's entry on the roster, which lasts until it leaves or the leader gives it up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attendance {
    Present,
    /// It was gone, and came back before it was given up.
    Returned,
    /// It is gone, and the leader waits for it until the grace period ends.
    Held,
}

/// Sets one key of one machine's metadata, or with no value, hides it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MetadataChange {
    pub machine: MachineId,
    pub key: String,
    pub value: Option<String>,
}

impl MetadataChange {
    pub fn new(machine: &str, key: &str, value: Option<String>) -> Result<Self, InvalidName> {
        const MAX_BYTES: usize = 1024;
        let plain = key.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
        if key.is_empty() || key.len() > MAX_BYTES || !plain {
            let reason = format!("use 1 to {MAX_BYTES} letters, digits and _ . -");
            return Err(InvalidName::new("metadata key", key, reason));
        }
        let unfit =
            |v: &&String| v.is_empty() || v.len() > MAX_BYTES || v.contains(char::is_control);
        if let Some(value) = value.as_ref().filter(unfit) {
            let reason = format!("use 1 to {MAX_BYTES} bytes of text on one line");
            return Err(InvalidName::new("metadata value", value, reason));
        }
        Ok(Self { machine: machine.parse()?, key: key.to_owned(), value })
    }
}

/// A machine as scheduling sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    pub id: MachineId,
    pub metadata: Metadata,
}

impl Machine {
    pub fn new(id: MachineId, configured: &Metadata, settings: Option<&MachineSettings>) -> Self {
        let mut metadata = configured.clone();
        for (key, value) in settings.iter().flat_map(|settings| &settings.metadata) {
            match value {
                Some(value) => metadata.insert(key.clone(), value.clone()),
                None => metadata.remove(key),
            };
        }
        Self { id, metadata }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_override_and_hide_configured_metadata() {
        let configured = [("az", "a"), ("disk", "ssd"), ("role", "web")];
        let configured = configured.map(|(k, v)| (k.to_owned(), v.to_owned())).into();
        let metadata = [("az".into(), Some("b".into())), ("disk".into(), None)].into();
        let settings = MachineSettings { metadata };
        let machine = Machine::new("m".parse().unwrap(), &configured, Some(&settings));
        let expected = [("az".into(), "b".into()), ("role".into(), "web".into())];
        assert_eq!(machine.metadata, Metadata::from(expected));
    }

    #[test]
    fn a_machine_answers_to_its_whole_id_and_its_first_eight_characters() {
        let id: MachineId = "0123456789abcdef".parse().unwrap();
        let answers = |wanted: &str| id.answers_to(&wanted.parse().unwrap());
        assert!(answers("0123456789abcdef") && answers("01234567"));
        assert!(!answers("0123456") && !answers("012345678"));
    }
}
