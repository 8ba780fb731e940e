//! A unit's named ports.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::name::InvalidName;

const VARIABLE_PREFIX: &str = "PORT_";
const MAX_NAME_BYTES: usize = 31;

/// The number of each of a unit's ports.
pub type Ports = BTreeMap<PortName, u16>;

/// A port's name, such as `http`. It also serves in a variable's name, and as an attribute in Jinja.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct PortName(String);

/// What a `Port=` asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortRequest {
    /// The machine chooses a number that is free.
    Allocated,
    Fixed(u16),
}

impl PortName {
    /// The variable that holds the port's number, such as `PORT_HTTP`.
    pub fn variable(&self) -> String {
        format!("{VARIABLE_PREFIX}{}", self.0.to_ascii_uppercase())
    }

    /// This is the reverse of [`Self::variable`].
    pub fn of_variable(variable: &str) -> Option<Self> {
        variable.strip_prefix(VARIABLE_PREFIX)?.to_ascii_lowercase().parse().ok()
    }
}

impl FromStr for PortName {
    type Err = InvalidName;

    fn from_str(name: &str) -> Result<Self, InvalidName> {
        let starts_well = name.starts_with(|c: char| c.is_ascii_lowercase());
        let is_plain = name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'));
        if starts_well && is_plain && name.len() <= MAX_NAME_BYTES {
            return Ok(Self(name.into()));
        }
        let reason = format!(
            "use up to {MAX_NAME_BYTES} small letters, digits and _, and start with a letter"
        );
        Err(InvalidName::new("port name", name, reason))
    }
}

impl TryFrom<String> for PortName {
    type Error = InvalidName;

    fn try_from(name: String) -> Result<Self, InvalidName> {
        name.parse()
    }
}

impl fmt::Display for PortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Replaces `${PORT_HTTP}` and `$PORT_HTTP` with the numbers of these ports.
pub(crate) fn substitute_ports(text: &str, ports: &Ports) -> String {
    // In reverse, `PORT_HTTPS` comes before `PORT_HTTP`, which is a part of it.
    ports.iter().rev().fold(text.to_owned(), |text, (name, number)| {
        let variable = name.variable();
        let number = number.to_string();
        text.replace(&format!("${{{variable}}}"), &number).replace(&format!("${variable}"), &number)
    })
}
