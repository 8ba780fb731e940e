//! The table of systemd's options, read from `options.txt` and `names.txt`.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

/// The section of each unit type that has one.
const TYPE_SECTIONS: [&str; 10] = [
    "Service",
    "Socket",
    "Timer",
    "Path",
    "Mount",
    "Automount",
    "Swap",
    "Slice",
    "Target",
    "Device",
];
/// The sections that every type of unit has.
const COMMON_SECTIONS: [&str; 2] = ["Unit", "Install"];

/// The sections that a unit of this type has, with its own first.
pub(super) fn sections_of(unit_type: &str) -> Vec<&'static str> {
    let own = TYPE_SECTIONS.into_iter().filter(|section| section.eq_ignore_ascii_case(unit_type));
    own.chain(COMMON_SECTIONS).collect()
}

/// Whether any type of unit has this section.
pub(crate) fn is_section(name: &str) -> bool {
    TYPE_SECTIONS.contains(&name) || COMMON_SECTIONS.contains(&name)
}

/// Whether any section has this option.
pub(crate) fn is_option(name: &str) -> bool {
    catalog().sections_with(name).next().is_some()
}

/// Whether an empty value clears the option's earlier values. Otherwise systemd ignores it.
pub(crate) fn can_be_reset(section: &str, name: &str) -> bool {
    catalog().find(section, name).is_none_or(|entry| entry.has(Flag::Resets))
}

/// How systemd treats an option's value, apart from its form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flag {
    /// The value is a list of words, which may be quoted. Each must have one of the forms.
    List,
    /// The value is such a list, and a `\` starts an escape such as `\n`.
    EscapedList,
    /// The value is a unit's name, in which only some specifiers are expanded.
    Name,
    /// The value is a list of such names, in which quotes are plain text.
    Names,
    /// A `~` may come before the list.
    Invertible,
    /// Only the part before a `:` must have one of the forms.
    Qualified,
    /// The value may be two limits, with a `:` between them.
    SoftAndHard,
    /// The value may not be zero.
    Nonzero,
    /// Specifiers such as `%i` are expanded.
    Specifiers,
    /// An empty value clears the earlier ones.
    Resets,
    /// An empty value is allowed, and clears nothing.
    Accumulates,
    /// A bad value makes systemd refuse the unit, where otherwise it ignores the line.
    Fatal,
    /// systemd no longer acts on the option.
    Removed,
}

/// How `options.txt` spells each flag.
const FLAGS: [(&str, Flag); 13] = [
    ("list", Flag::List),
    ("escaped-list", Flag::EscapedList),
    ("name", Flag::Name),
    ("names", Flag::Names),
    ("invertible", Flag::Invertible),
    ("qualified", Flag::Qualified),
    ("soft-and-hard", Flag::SoftAndHard),
    ("nonzero", Flag::Nonzero),
    ("specifiers", Flag::Specifiers),
    ("resets", Flag::Resets),
    ("accumulates", Flag::Accumulates),
    ("fatal", Flag::Fatal),
    ("removed", Flag::Removed),
];
/// This marks a deprecated option, and comes before the name of the one to use.
const REPLACED_BY: &str = "replaced-by:";

impl Flag {
    fn read(word: &str) -> Option<Self> {
        let (_, flag) = FLAGS.iter().find(|(spelling, _)| *spelling == word)?;
        Some(*flag)
    }
}

/// One shape that a value may have: fixed text, and then perhaps a value of some type.
#[derive(Clone, Copy, Debug)]
pub(super) struct Form {
    pub prefix: &'static str,
    pub type_name: Option<&'static str>,
}

impl Form {
    /// Reads `word`, `<type>` or `prefix<type>`.
    fn read(word: &'static str) -> Self {
        match word.split_once('<') {
            Some((prefix, rest)) => Self { prefix, type_name: rest.strip_suffix('>') },
            None => Self { prefix: word, type_name: None },
        }
    }
}

/// What is known of one option.
#[derive(Debug)]
pub(super) struct Entry {
    pub forms: Vec<Form>,
    flags: Vec<Flag>,
    /// This is the option to use instead, if this one is deprecated.
    pub successor: Option<&'static str>,
}

impl Entry {
    pub fn has(&self, flag: Flag) -> bool {
        self.flags.contains(&flag)
    }

    /// Reads what follows the `=` of an entry: `FORM... ; FLAG...`.
    fn read(description: &'static str) -> Self {
        let (forms, flags) = description.split_once(';').unwrap_or((description, ""));
        Self {
            forms: forms.split_whitespace().map(Form::read).collect(),
            flags: flags.split_whitespace().filter_map(Flag::read).collect(),
            successor: flags.split_whitespace().find_map(|word| word.strip_prefix(REPLACED_BY)),
        }
    }
}

/// Every option that systemd knows.
#[derive(Default)]
pub(super) struct Catalog {
    /// The options are found by section, and then by name.
    sections: BTreeMap<&'static str, BTreeMap<&'static str, Arc<Entry>>>,
    /// These are the members of each type that is a set of names, with blanks between them.
    sets: BTreeMap<&'static str, &'static str>,
}

/// The table, which is read when it is first needed.
pub(super) fn catalog() -> &'static Catalog {
    static CATALOG: LazyLock<Catalog> = LazyLock::new(Catalog::read);
    &CATALOG
}

impl Catalog {
    fn read() -> Self {
        let mut catalog = Self::default();
        let mut sections = "";
        for statement in statements(include_str!("options.txt")) {
            if let Some(header) = statement.strip_prefix('[') {
                sections = header.trim_end().trim_end_matches(']');
            } else if let Some((names, description)) = statement.split_once('=') {
                let entry = Arc::new(Entry::read(description));
                for section in sections.split_whitespace() {
                    let entries = names.split_whitespace().map(|name| (name, entry.clone()));
                    catalog.sections.entry(section).or_default().extend(entries);
                }
            }
        }
        for statement in statements(include_str!("names.txt")) {
            if let Some((type_name, members)) = statement.split_once(" = ") {
                catalog.sets.insert(type_name, members);
            }
        }
        catalog
    }

    /// What is known of an option, if the section has it.
    pub fn find(&self, section: &str, name: &str) -> Option<&Entry> {
        Some(self.sections.get(section)?.get(name)?)
    }

    /// The options of a section that are still of use.
    pub fn names_in(&self, section: &str) -> impl Iterator<Item = &'static str> {
        let entries = self.sections.get(section).into_iter().flatten();
        entries.filter(|(_, entry)| !entry.has(Flag::Removed)).map(|(name, _)| *name)
    }

    /// The sections that have an option of this name.
    pub fn sections_with(&self, name: &str) -> impl Iterator<Item = &'static str> {
        let having = self.sections.iter().filter(move |(_, entries)| entries.contains_key(name));
        having.map(|(section, _)| *section)
    }

    /// The names in a set, or `None` if the type is not a set.
    pub fn members(&self, type_name: &str) -> Option<impl Iterator<Item = &'static str>> {
        self.sets.get(type_name).map(|names| names.split_whitespace())
    }

    #[cfg(test)]
    pub fn forms(&self) -> impl Iterator<Item = &Form> {
        self.sections.values().flat_map(BTreeMap::values).flat_map(|entry| &entry.forms)
    }
}

/// Each line of a table, together with the indented lines that follow it. Comments are left out.
fn statements(table: &'static str) -> Vec<&'static str> {
    let mut statements = Vec::new();
    let mut start = 0;
    for (line_feed, _) in table.match_indices('\n') {
        let end = line_feed + 1;
        let is_continued = table[end..].starts_with(' ');
        if !is_continued {
            statements.push(&table[start..end]);
            start = end;
        }
    }
    statements.retain(|statement| !statement.starts_with('#'));
    statements
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flag_in_the_table_is_known() {
        for statement in statements(include_str!("options.txt")) {
            let Some((_, flags)) = statement.split_once(';') else { continue };
            for word in flags.split_whitespace() {
                assert!(Flag::read(word).is_some() || word.starts_with(REPLACED_BY), "{word}");
            }
        }
    }
}
