//! One assignment in a unit file, and what a list of them comes to.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::options::table::{SECTION, current_spelling};
use crate::systemd::catalog::can_be_reset;

/// One `Name=value` assignment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnitOption {
    pub section: String,
    pub name: String,
    /// This is the value as systemd sees it, with continued lines joined and comments dropped.
    pub value: String,
    /// This is the value with its line breaks, if it is continued.
    pub(super) folded: Option<String>,
    /// These are the bytes of the file that the assignment takes up.
    pub(crate) span: Range<usize>,
}

/// What assignments to the same option have in common, however they spell it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct OptionKey<'a> {
    section: &'a str,
    name: &'a str,
}

/// An assignment apart from where and how it is written.
#[derive(PartialEq)]
pub(super) struct Meaning<'a> {
    section: &'a str,
    name: &'a str,
    value: &'a str,
}

impl UnitOption {
    /// The value as it is written. A continued one keeps each backslash, line break and indent.
    pub fn written(&self) -> &str {
        self.folded.as_deref().unwrap_or(&self.value)
    }

    /// Whether fleetd acts on this option's section, rather than systemd.
    pub(super) fn is_read_by_fleetd(&self) -> bool {
        self.section == SECTION || self.section == "Install"
    }

    /// Whether this is an empty assignment that clears the option's earlier values.
    fn is_reset(&self) -> bool {
        self.value.is_empty()
            && (self.is_read_by_fleetd() || can_be_reset(&self.section, &self.name))
    }

    fn key(&self) -> OptionKey<'_> {
        let name = if self.section == SECTION { current_spelling(&self.name) } else { &self.name };
        OptionKey { section: &self.section, name }
    }

    pub(super) fn meaning(&self) -> Meaning<'_> {
        Meaning { section: &self.section, name: &self.name, value: &self.value }
    }
}

/// Those of the wanted options that have a value, which nothing later resets.
pub(super) fn in_force(
    options: &[UnitOption],
    is_wanted: impl Fn(&UnitOption) -> bool,
) -> impl Iterator<Item = &UnitOption> {
    let mut last_reset = BTreeMap::new();
    for (index, option) in options.iter().enumerate() {
        if is_wanted(option) && option.is_reset() {
            last_reset.insert(option.key(), index);
        }
    }
    options.iter().enumerate().filter_map(move |(index, option)| {
        if !is_wanted(option) || option.value.is_empty() {
            return None;
        }
        let is_cleared = last_reset.get(&option.key()).is_some_and(|&reset| reset > index);
        (!is_cleared).then_some(option)
    })
}

/// Whether an empty assignment clears a value in one of fleetd's own sections.
pub(super) fn has_resets(options: &[UnitOption]) -> bool {
    let ours = options.iter().filter(|option| option.is_read_by_fleetd());
    let given = ours.filter(|option| !option.value.is_empty()).count();
    in_force(options, UnitOption::is_read_by_fleetd).count() < given
}

/// All that systemd and fleetd act on, in a form that two readings can be compared by.
pub(super) fn meaning(options: &[UnitOption]) -> Vec<Meaning<'_>> {
    let for_systemd = options.iter().filter(|option| !option.is_read_by_fleetd());
    let for_fleetd = in_force(options, UnitOption::is_read_by_fleetd);
    let mut meanings: Vec<_> = for_systemd.chain(for_fleetd).map(UnitOption::meaning).collect();
    meanings.sort_by_key(|meaning| meaning.section);
    meanings
}

/// The options alone as a text, with repeated sections merged. A unit's hash is taken of this, so a
/// change to the format would restart every unit.
pub(super) fn canonical(options: &[UnitOption]) -> String {
    let mut sections: Vec<(&str, String)> = Vec::new();
    for option in options {
        let section = option.section.as_str();
        let line = format!("{}={}\n", option.name, option.written());
        match sections.iter_mut().rfind(|(known, _)| *known == section) {
            Some((_, text)) => text.push_str(&line),
            None => sections.push((section, format!("[{section}]\n{line}"))),
        }
    }
    let texts: Vec<_> = sections.into_iter().map(|(_, text)| text).collect();
    texts.join("\n")
}
