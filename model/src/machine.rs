//! Machines: their identity, what they offer, and what operators have set for them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::label::Label;
use crate::{FeatureLevel, InvalidName, MachineCondition, OperationId, Resources, UnitName};

const MAX_ID_CHARS: usize = 64;
const MAX_METADATA_BYTES: usize = 1024;

pub type Metadata = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct MachineId(Label);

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

    /// What to tell an operator whose change to a global cannot reach this machine.
    pub fn missed_change_to(&self, global: &UnitName) -> String {
        format!(
            "machine {} is away, so if it runs {global}, it keeps the old version until it returns",
            self.short()
        )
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

impl TryFrom<String> for MachineId {
    type Error = InvalidName;

    fn try_from(id: String) -> Result<Self, InvalidName> {
        id.parse()
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnknownMachine {
    #[error("no machine is named {0:?} or has an ID that starts so; see `fleetctl list-machines`")]
    None(String),
    #[error("{0:?} could mean {1} machines; give more of the ID")]
    Several(String, usize),
}

/// The machine that an operator means by its ID, the start of that, or its hostname.
pub fn find_machine<'a>(
    wanted: &str,
    machines: impl IntoIterator<Item = (&'a MachineId, &'a str)>,
) -> Result<&'a MachineId, UnknownMachine> {
    // Listings print `2c250b5a.../10.0.0.1`.
    let start = wanted.split('/').next().unwrap_or_default().trim_end_matches('.');
    let mut found = BTreeSet::new();
    for (id, hostname) in machines.into_iter().filter(|_| !start.is_empty()) {
        if id.as_str() == start {
            return Ok(id);
        }
        found.extend((id.as_str().starts_with(start) || hostname == wanted).then_some(id));
    }
    match (found.first(), found.len()) {
        (Some(id), 1) => Ok(id),
        (None, _) => Err(UnknownMachine::None(wanted.to_owned())),
        (_, count) => Err(UnknownMachine::Several(wanted.to_owned(), count)),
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
    pub resources: Resources,
    pub version: String,
    /// Tells a restarted daemon from a second host that has the same ID.
    pub instance: String,
    /// Control hosts can ask the daemon for its units' logs.
    pub serves_logs: bool,
    pub feature_level: FeatureLevel,
}

/// What operators have set for a machine. It outlives the machine's daemon.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MachineSettings {
    /// `None` hides a key that the machine's configuration sets.
    pub metadata: BTreeMap<String, Option<String>>,
    pub cordoned: bool,
    /// The drain that has stopped its globals. The machine repeats it once it is empty.
    pub drained_by: Option<OperationId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Availability {
    #[default]
    Open,
    /// It keeps its units, and gets no new regular ones.
    Cordoned,
    /// Nor does it run globals.
    Drained,
}

impl MachineSettings {
    pub fn availability(&self) -> Availability {
        match (self.cordoned, self.drained_by) {
            (false, _) => Availability::Open,
            (true, None) => Availability::Cordoned,
            (true, Some(_)) => Availability::Drained,
        }
    }

    pub fn set_cordoned(&mut self, cordoned: bool) {
        self.cordoned = cordoned;
        self.drained_by = self.drained_by.filter(|_| cordoned);
    }
}

/// What may fail at once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FailureDomain {
    Machine,
    /// All the machines that have one value of this metadata key.
    Metadata(String),
}

impl FailureDomain {
    /// A key that no machine has is surely a slip.
    pub fn check_against<'a>(
        &self,
        machines: impl IntoIterator<Item = &'a Machine>,
    ) -> Result<(), InvalidName> {
        match self {
            Self::Metadata(key) if machines.into_iter().all(|m| !m.metadata.contains_key(key)) => {
                Err(InvalidName::new(
                    "metadata key",
                    key,
                    "no machine has it; see `fleetctl list-machines`",
                ))
            }
            _ => Ok(()),
        }
    }
}

impl FromStr for FailureDomain {
    type Err = InvalidName;

    fn from_str(by: &str) -> Result<Self, InvalidName> {
        check_key(by)?;
        Ok(if by == "machine" { Self::Machine } else { Self::Metadata(by.to_owned()) })
    }
}

impl fmt::Display for FailureDomain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Machine => "machine",
            Self::Metadata(key) => key,
        })
    }
}

pub(crate) fn check_key(key: &str) -> Result<(), InvalidName> {
    let plain = key.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    if key.is_empty() || key.len() > MAX_METADATA_BYTES || !plain {
        let reason = format!("use 1 to {MAX_METADATA_BYTES} letters, digits and _ . -");
        return Err(InvalidName::new("metadata key", key, reason));
    }
    Ok(())
}

/// A machine's entry on the roster, which lasts until it leaves or the leader gives it up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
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
        check_key(key)?;
        let unfit = |v: &&String| {
            v.is_empty() || v.len() > MAX_METADATA_BYTES || v.contains(char::is_control)
        };
        if let Some(value) = value.as_ref().filter(unfit) {
            let reason = format!("use 1 to {MAX_METADATA_BYTES} bytes of text on one line");
            return Err(InvalidName::new("metadata value", value, reason));
        }
        Ok(Self { machine: machine.parse()?, key: key.to_owned(), value })
    }
}

/// A machine as scheduling sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    pub id: MachineId,
    pub hostname: String,
    pub metadata: Metadata,
    pub resources: Resources,
    pub availability: Availability,
    /// Why it is not following its orders, by its own report.
    pub trouble: Option<MachineCondition>,
    pub feature_level: FeatureLevel,
}

impl Machine {
    pub fn new(id: MachineId, presence: &Presence, settings: Option<&MachineSettings>) -> Self {
        let Presence { hostname, mut metadata, resources, feature_level, .. } = presence.clone();
        for (key, value) in settings.iter().flat_map(|settings| &settings.metadata) {
            match value {
                Some(value) => metadata.insert(key.clone(), value.clone()),
                None => metadata.remove(key),
            };
        }
        let availability = settings.map(MachineSettings::availability).unwrap_or_default();
        Self { id, hostname, metadata, resources, availability, trouble: None, feature_level }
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
        let settings = MachineSettings { metadata, ..MachineSettings::default() };
        let presence = Presence { metadata: configured, ..Presence::default() };
        let machine = Machine::new("m".parse().unwrap(), &presence, Some(&settings));
        let expected = [("az".into(), "b".into()), ("role".into(), "web".into())];
        assert_eq!(machine.metadata, Metadata::from(expected));
    }

    #[test]
    fn operators_name_a_machine_by_id_or_hostname_and_never_by_a_guess() {
        let ids = ["m1", "m10", "db7"].map(|id| id.parse::<MachineId>().unwrap());
        let find = |wanted| find_machine(wanted, ids.iter().zip(["web", "db", ""]));
        for (wanted, found) in [("m1", 0), ("web", 0), ("m10.../10.0.0.1", 1), ("d", 2)] {
            assert_eq!(find(wanted), Ok(&ids[found]), "{wanted}");
        }
        for wanted in ["m", "db"] {
            assert_eq!(find(wanted), Err(UnknownMachine::Several(wanted.into(), 2)));
        }
        for wanted in ["", "...", "we"] {
            assert_eq!(find(wanted), Err(UnknownMachine::None(wanted.into())));
        }
    }

    #[test]
    fn a_machine_answers_to_its_whole_id_and_its_first_eight_characters() {
        let id: MachineId = "0123456789abcdef".parse().unwrap();
        let answers = |wanted: &str| id.answers_to(&wanted.parse().unwrap());
        assert!(answers("0123456789abcdef") && answers("01234567"));
        assert!(!answers("0123456") && !answers("012345678"));
    }
}
