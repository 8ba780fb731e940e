//! The words by which operators pick units: a name, a template for its instances, or a glob.

use std::fmt;
use std::str::FromStr;

use crate::name::{InvalidName, UnitName};
use crate::options::glob::Glob;

/// Picks units by name. The suffix may be left out, as in `web`, `api@` and `*@1`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnitPattern(Form);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Form {
    Name(UnitName),
    Glob(Glob),
}

impl UnitPattern {
    pub fn matches(&self, unit: &UnitName) -> bool {
        match &self.0 {
            Form::Glob(glob) => glob.matches(unit) || glob.matches_text(unit.stem()),
            // A container goes by its service's name too, so that `web` finds `web.container`.
            Form::Name(name) => {
                let is_named = |it: &UnitName| it == name || it.after_generator() == *name;
                is_named(unit) || (name.is_template() && unit.template().iter().any(is_named))
            }
        }
    }

    /// Whether any of the patterns matches. With none, every unit does.
    pub fn any_matches(patterns: &[Self], unit: &UnitName) -> bool {
        patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(unit))
    }

    /// The one unit that it names, unless it is a template or a glob.
    pub fn single(&self) -> Option<&UnitName> {
        match &self.0 {
            Form::Name(name) if !name.is_template() => Some(name),
            Form::Name(_) | Form::Glob(_) => None,
        }
    }

    /// Whether the word has a character that only a glob can have.
    pub fn is_glob(word: &str) -> bool {
        word.contains(['*', '?', '['])
    }
}

impl From<UnitName> for UnitPattern {
    fn from(name: UnitName) -> Self {
        Self(Form::Name(name))
    }
}

impl FromStr for UnitPattern {
    type Err = InvalidName;

    fn from_str(word: &str) -> Result<Self, InvalidName> {
        const MAX_GLOB_BYTES: usize = 512;
        if !Self::is_glob(word) {
            return UnitName::complete(word).parse::<UnitName>().map(Self::from);
        }
        let invalid = |why: String| InvalidName::new("pattern", word, why);
        if word.len() > MAX_GLOB_BYTES {
            return Err(invalid(format!("the limit is {MAX_GLOB_BYTES} bytes")));
        }
        let glob = Glob::for_unit_names(word).map_err(|why| invalid(why.to_string()))?;
        Ok(Self(Form::Glob(glob)))
    }
}

impl fmt::Display for UnitPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Form::Name(name) => name.fmt(f),
            Form::Glob(glob) => glob.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_picks_a_unit_a_templates_instances_or_what_its_glob_matches() {
        let units = "api@1.service api@2.container api.service api.timer apis@1.service";
        for (word, expected) in [
            ("api", "api.service"),
            ("api.timer", "api.timer"),
            ("api@2", "api@2.container"),
            ("api@", "api@1.service api@2.container"),
            ("api@.container", "api@2.container"),
            ("*@1", "api@1.service apis@1.service"),
            ("*.timer", "api.timer"),
            ("ap?", "api.service api.timer"),
        ] {
            let pattern: UnitPattern = word.parse().unwrap();
            let picked = units.split(' ').filter(|unit| pattern.matches(&unit.parse().unwrap()));
            assert_eq!(picked.collect::<Vec<_>>().join(" "), expected, "{word}");
            assert_eq!(pattern.to_string().parse(), Ok(pattern));
        }
    }
}
