//! A machine's ID, and the shorter ways in which operators name a machine.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::label::Label;
use crate::name::{InvalidName, UnitName};

const MAX_ID_CHARS: usize = 64;

/// A valid machine ID. It is also safe as one part of a registry key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct MachineId(Label);

impl MachineId {
    /// The length of an ID as listings show it.
    pub const SHORT_CHARS: usize = 8;
    /// The length of the ID in /etc/machine-id.
    pub const WHOLE_CHARS: usize = 32;

    /// An ID that sorts before every real one, to start a range from.
    pub fn lowest() -> Self {
        Self("".into())
    }

    /// The whole ID.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The start of the ID, as listings show it.
    pub fn short(&self) -> &str {
        self.0.get(..Self::SHORT_CHARS).unwrap_or(&self.0)
    }

    /// The name in the machine's certificate, which is its user in etcd.
    pub fn account(&self) -> String {
        format!("machine-{self}")
    }

    /// What to tell an operator whose change to a global cannot reach this machine.
    pub fn missed_change_to(&self, global: &UnitName) -> String {
        format!(
            "machine {} is away, so if it runs {global}, it keeps the old version until it returns",
            self.short()
        )
    }

    /// Whether `MachineID=wanted` means this machine, by its whole ID or its short one.
    pub(crate) fn is_named_by(&self, wanted: &MachineId) -> bool {
        self == wanted || self.short() == wanted.as_str()
    }
}

impl FromStr for MachineId {
    type Err = InvalidName;

    fn from_str(id: &str) -> Result<Self, InvalidName> {
        let is_plain = id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
        if id.is_empty() || id.len() > MAX_ID_CHARS || !is_plain {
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

impl fmt::Display for MachineId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Why what an operator has typed does not name exactly one machine.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnknownMachine {
    #[error("no machine is named {0:?} or has an ID that starts so; see `fleetctl list-machines`")]
    None(String),
    #[error("{0:?} could mean {1} machines; give more of the ID")]
    Several(String, usize),
}

/// The machine that an operator means by its ID, the start of that, or its hostname.
///
/// `machines` gives each machine's ID and hostname.
pub fn find_machine<'a>(
    wanted: &str,
    machines: impl IntoIterator<Item = (&'a MachineId, &'a str)>,
) -> Result<&'a MachineId, UnknownMachine> {
    // Listings print `2c250b5a.../10.0.0.1`, and that may have been pasted whole.
    let before_address = wanted.split('/').next().unwrap_or_default();
    let id_prefix = before_address.trim_end_matches('.');
    if id_prefix.is_empty() {
        return Err(UnknownMachine::None(wanted.to_owned()));
    }
    let mut candidates = BTreeSet::new();
    for (id, hostname) in machines {
        if id.as_str() == id_prefix {
            return Ok(id);
        }
        if id.as_str().starts_with(id_prefix) || hostname == wanted {
            candidates.insert(id);
        }
    }
    if candidates.len() > 1 {
        return Err(UnknownMachine::Several(wanted.to_owned(), candidates.len()));
    }
    candidates.pop_first().ok_or_else(|| UnknownMachine::None(wanted.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(text: &str) -> MachineId {
        text.parse().unwrap()
    }

    #[test]
    fn operators_name_a_machine_by_id_or_hostname_and_never_by_a_guess() {
        let machines = [(id("m1"), "web"), (id("m10"), "db"), (id("db7"), "")];
        let find = |wanted| find_machine(wanted, machines.iter().map(|(id, host)| (id, *host)));
        for (wanted, found) in
            [("m1", "m1"), ("web", "m1"), ("m10.../10.0.0.1", "m10"), ("d", "db7")]
        {
            assert_eq!(find(wanted), Ok(&id(found)), "{wanted}");
        }
        for wanted in ["m", "db"] {
            assert_eq!(find(wanted), Err(UnknownMachine::Several(wanted.into(), 2)));
        }
        for wanted in ["", "...", "we"] {
            assert_eq!(find(wanted), Err(UnknownMachine::None(wanted.into())));
        }
    }

    #[test]
    fn a_machine_is_named_by_its_whole_id_and_by_its_first_eight_characters() {
        let machine = id("0123456789abcdef");
        assert!(machine.is_named_by(&id("0123456789abcdef")));
        assert!(machine.is_named_by(&id("01234567")));
        assert!(!machine.is_named_by(&id("0123456")));
        assert!(!machine.is_named_by(&id("012345678")));
    }
}
