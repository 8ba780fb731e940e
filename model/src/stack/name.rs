//! The names of stacks and of their groups.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::name::{InvalidName, UnitName};

const MAX_NAME_BYTES: usize = 63;

/// A stack's name.
///
/// Units of no stack can be rolled out too, under their own name or their template's. Such a name
/// has a dot, and one from a stack file never has.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackName(Arc<str>);

impl StackName {
    /// The name that a unit of no stack is rolled out under.
    pub fn of(unit: &UnitName) -> Self {
        match unit.template() {
            Some(template) => Self(template.as_str().into()),
            None => Self(unit.as_str().into()),
        }
    }

    /// Reads a name as a stack file may give it.
    pub(super) fn declared(name: &str) -> Result<Self, InvalidName> {
        check_name("stack name", name)?;
        Ok(Self(name.into()))
    }

    /// Whether a stack file has declared it, so that it owns its units.
    pub fn is_declared(&self) -> bool {
        !self.0.contains('.')
    }

    /// The name as it is written.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Fails unless the text can name a stack or a group. `kind` says which, for the message.
pub(super) fn check_name(kind: &'static str, name: &str) -> Result<(), InvalidName> {
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if !starts_well || !is_plain || name.len() > MAX_NAME_BYTES {
        let reason = format!(
            "use up to {MAX_NAME_BYTES} letters, digits, - and _, and start with a letter or digit"
        );
        return Err(InvalidName::new(kind, name, reason));
    }
    Ok(())
}

impl FromStr for StackName {
    type Err = InvalidName;

    fn from_str(name: &str) -> Result<Self, InvalidName> {
        if name.contains('.') {
            let unit: UnitName = name.parse()?;
            return Ok(Self::of(&unit));
        }
        Self::declared(name)
    }
}

impl fmt::Display for StackName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
