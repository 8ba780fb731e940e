//! The table of systemd's options, read from `options.txt` and `names.txt`.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

/// How systemd treats an option's value, apart from its form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flag {
    /// The value is a list of words, which may be quoted. Each must have one of the forms.
    List,
    /// The same, and a `\` starts an escape such as `\n`.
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
/// Marks a deprecated option, and comes before the name of the one to use.
const REPLACED_BY: &str = "replaced-by:";

/// One shape that a value may have: fixed text, and then perhaps a value of some type.
#[derive(Clone, Copy, Debug)]
pub(super) struct Form {
    pub prefix: &'static str,
    pub type_name: Option<&'static str>,
}

/// What is known of one option.
#[derive(Debug)]
pub(super) struct Entry {
    pub forms: Vec<Form>,
    flags: Vec<Flag>,
    /// The option to use instead, if this one is deprecated.
    pub successor: Option<&'static str>,
}

impl Entry {
    pub fn has(&self, flag: Flag) -> bool {
        self.flags.contains(&flag)
    }

    fn read(description: &'static str) -> Self {
        let (forms, flags) = description.split_once(';').unwrap_or((description, ""));
        let form = |word: &'static str| match word.split_once('<') {
            Some((prefix, rest)) => Form { prefix, type_name: rest.strip_suffix('>') },
            None => Form { prefix: word, type_name: None },
        };
        let is_given = |word: &str| flags.split_whitespace().any(|given| given == word);
        Self {
            forms: forms.split_whitespace().map(form).collect(),
            flags: FLAGS.iter().filter(|(word, _)| is_given(word)).map(|(_, flag)| *flag).collect(),
            successor: flags.split_whitespace().find_map(|word| word.strip_prefix(REPLACED_BY)),
        }
    }
}

#[derive(Default)]
pub(super) struct Catalog {
    /// Options by section, and then by name.
    sections: BTreeMap<&'static str, BTreeMap<&'static str, Arc<Entry>>>,
    /// The members of each type that is a set of names, with blanks between them.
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
        let sets = statements(include_str!("names.txt")).filter_map(|set| set.split_once(" = "));
        catalog.sets.extend(sets);
        catalog
    }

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
fn statements(table: &'static str) -> impl Iterator<Item = &'static str> {
    let ends = table.match_indices('\n').map(|(at, _)| at + 1);
    let ends = ends.filter(|&end| !table[end..].starts_with(' '));
    let pieces = ends.scan(0, |start, end| Some(&table[std::mem::replace(start, end)..end]));
    pieces.filter(|piece| !piece.starts_with('#'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flag_in_the_table_is_known() {
        let flags =
            statements(include_str!("options.txt")).filter_map(|entry| entry.split_once(';'));
        for word in flags.flat_map(|(_, flags)| flags.split_whitespace()) {
            let is_known = FLAGS.iter().any(|(known, _)| *known == word);
            assert!(is_known || word.starts_with(REPLACED_BY), "{word}");
        }
    }
}
