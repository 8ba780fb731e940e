//! Selecting machines by the metadata that operators have given them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use super::metadata::{Metadata, check_key};
use crate::name::InvalidName;

/// The limit on the whole text, which is added to every unit that it confines.
const MAX_BYTES: usize = 1024;

/// Terms such as `team=shop`. A machine must have one of the listed values for every key. There is
/// at least one term, and none needs quoting in a unit file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MachineSelector(BTreeMap<String, BTreeSet<String>>);

impl MachineSelector {
    pub fn matches(&self, metadata: &Metadata) -> bool {
        self.0.iter().all(|(key, values)| metadata.get(key).is_some_and(|it| values.contains(it)))
    }
}

impl FromStr for MachineSelector {
    type Err = InvalidName;

    /// Blanks or commas separate the terms.
    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let invalid = |reason: &str| InvalidName::new("selection of machines", text, reason);
        if text.len() > MAX_BYTES {
            return Err(invalid(&format!("use at most {MAX_BYTES} bytes")));
        }
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.-:/@+".contains(c);
        let mut terms = BTreeMap::<_, BTreeSet<_>>::new();
        for term in text.split([' ', ',']).filter(|term| !term.is_empty()) {
            let (key, value) = term.split_once('=').ok_or_else(|| invalid("write KEY=VALUE"))?;
            check_key(key)?;
            if value.is_empty() || !value.chars().all(is_plain) {
                return Err(invalid("a value is made of letters, digits and _ . - : / @ +"));
            }
            terms.entry(key.to_owned()).or_default().insert(value.to_owned());
        }
        if terms.is_empty() {
            return Err(invalid("write KEY=VALUE"));
        }
        Ok(Self(terms))
    }
}

impl fmt::Display for MachineSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut terms = Vec::new();
        for (key, values) in &self.0 {
            terms.extend(values.iter().map(|value| format!("{key}={value}")));
        }
        f.write_str(&terms.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_needs_one_of_its_values() {
        let selector: MachineSelector = "team=shop, az=b az=a".parse().unwrap();
        assert_eq!(selector.to_string(), "az=a,az=b,team=shop");
        let machine = |az: &str| [("team".into(), "shop".into()), ("az".into(), az.into())].into();
        assert!(selector.matches(&machine("b")));
        assert!(!selector.matches(&machine("c")));
        assert!(!selector.matches(&[("az".into(), "a".into())].into()));
    }

    #[test]
    fn nothing_that_a_unit_file_would_read_otherwise_is_taken() {
        for text in
            ["", " ,", "team", "team=", "a=%i", "a=b\nGlobal=true", "a='b'", "a=b\\", "a>=1"]
        {
            assert!(text.parse::<MachineSelector>().is_err(), "{text:?}");
        }
    }
}
