//! A unit file: its options, the text that systemd is given, and its two digests.

mod digest;
mod legacy;
mod syntax;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

use sha1::Sha1;
use sha2::{Digest, Sha256};

pub(crate) use self::digest::Sum;
pub use self::digest::{TextId, UnitHash};
use self::legacy::Legacy;
use self::syntax::Syntax;
pub(crate) use self::syntax::{BLANKS, Header, Oddity};
use crate::options::{SECTION, current_spelling};
use crate::{Problem, systemd};

/// One `Name=value` assignment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnitOption {
    pub section: String,
    pub name: String,
    /// The value as systemd sees it, with continued lines joined and comments dropped.
    pub value: String,
    /// The value with its line breaks, if it is continued.
    folded: Option<String>,
    pub(crate) span: Range<usize>,
}

impl UnitOption {
    /// The value as it is written. A continued one keeps each backslash, line break and indent.
    pub fn written(&self) -> &str {
        self.folded.as_deref().unwrap_or(&self.value)
    }

    /// Whether fleetd acts on this option's section, rather than systemd.
    fn is_read_by_fleetd(&self) -> bool {
        self.section == SECTION || self.section == "Install"
    }

    /// Whether this is an empty assignment that clears the option's earlier values.
    fn is_reset(&self) -> bool {
        self.value.is_empty()
            && (self.is_read_by_fleetd() || systemd::can_be_reset(&self.section, &self.name))
    }

    /// What assignments to the same option have in common, however they spell it.
    fn key(&self) -> (&str, &str) {
        let name = if self.section == SECTION { current_spelling(&self.name) } else { &self.name };
        (&self.section, name)
    }
}

/// The rules by which a text is read.
///
/// fleet and fleetd 2.0 read a few files otherwise than systemd does. Such a text keeps the meaning
/// that it was stored with, so that an upgrade changes and restarts nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Reading {
    /// The text has only one meaning, as nearly every text does.
    #[default]
    Unambiguous,
    /// The text has two meanings, and systemd's applies.
    Systemd,
    /// The text has two meanings, and that of fleet and fleetd 2.0 applies.
    Legacy,
}

impl Reading {
    /// Whether the text is stored with a mark. Earlier versions stored every text without one.
    pub fn needs_mark(self) -> bool {
        self == Self::Systemd
    }

    /// The reading to ask for when a stored text is opened.
    pub fn of_stored(is_marked: bool) -> Self {
        if is_marked { Self::Systemd } else { Self::Legacy }
    }
}

/// The text of a unit, with what it has been read to mean.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnitFile {
    text: String,
    /// What systemd is given, if that is not `text`.
    installed: Option<String>,
    options: Vec<UnitOption>,
    pub(crate) headers: Vec<Header>,
    pub(crate) oddities: Vec<Oddity>,
    reading: Reading,
    id: TextId,
    hash: UnitHash,
}

impl UnitFile {
    /// Reads a new text, as systemd does.
    pub fn parse(text: impl Into<String>) -> Result<Self, Problem> {
        Self::parse_as(text, Reading::Systemd)
    }

    /// Reads a text, with `reading` deciding if it has two meanings.
    pub fn parse_as(text: impl Into<String>, reading: Reading) -> Result<Self, Problem> {
        let text = text.into();
        let syntax = Syntax::read(&text);
        let error = syntax.oddities.iter().find_map(Oddity::error);
        let has_resets = has_resets(&syntax.options);
        let is_unusual = error.is_some() || has_resets || legacy::may_split_differently(&text);
        let legacy = is_unusual.then(|| Legacy::read(&text)).flatten();
        // A text that may have been stored must open, whatever is wrong with it.
        if let (Some(error), None) = (error, &legacy) {
            return Err(error);
        }
        // An empty value once reset nothing. The added line tells the two meanings' hashes apart.
        let hashed = canonical(&syntax.options) + if has_resets { "\n" } else { "" };
        let file = Self {
            id: Sum(Sha256::digest(&text).into()),
            hash: Sum(Sha1::digest(hashed).into()),
            installed: syntax.repaired(&text),
            text,
            options: syntax.options,
            headers: syntax.headers,
            oddities: syntax.oddities,
            reading: Reading::Unambiguous,
        };
        Ok(match legacy {
            None => file,
            Some(legacy) if file.agrees_with(&legacy) => file.with_hash_of(&legacy),
            Some(legacy) if reading == Reading::Legacy => file.into_legacy(legacy),
            Some(legacy) => file.set_apart_from(&legacy),
        })
    }

    /// Reads back an [installed text](Self::installed_text), to the same meaning and hash.
    pub fn parse_installed(text: &str) -> Result<Self, Problem> {
        let file = Self::parse_as(text, Reading::Legacy)?;
        if file.reading == Reading::Legacy && file.installed_text() != text {
            return Self::parse(text);
        }
        Ok(file)
    }

    fn agrees_with(&self, legacy: &Legacy) -> bool {
        let is_refused = self.oddities.iter().any(|oddity| matches!(oddity, Oddity::BadHeader(_)));
        !is_refused && meaning(&self.options) == meaning(&legacy.options)
    }

    fn with_hash_of(self, legacy: &Legacy) -> Self {
        Self { hash: Sum(Sha1::digest(&legacy.canonical).into()), ..self }
    }

    fn into_legacy(self, legacy: Legacy) -> Self {
        let file = self.with_hash_of(&legacy);
        Self {
            installed: Some(legacy.canonical),
            options: legacy.options,
            oddities: Vec::new(),
            reading: Reading::Legacy,
            ..file
        }
    }

    /// Sees to it that neither the registry nor an agent takes this file for the legacy one.
    fn set_apart_from(mut self, legacy: &Legacy) -> Self {
        // No text holds a NUL, so no other text has this ID.
        self.id = Sum(Sha256::new().chain_update("\0").chain_update(&self.text).finalize().into());
        self.reading = Reading::Systemd;
        if self.installed_text() == legacy.canonical {
            self.installed = Some(format!("{}\n", legacy.canonical));
        }
        self
    }

    /// The first line of `text` that has two meanings, counted from 1.
    pub fn first_ambiguous_line(text: &str) -> Option<usize> {
        let file = Self::parse(text).ok().filter(|file| file.reading == Reading::Systemd)?;
        let legacy = Legacy::read(text)?;
        let is_new = |option: &&UnitOption| {
            let is_same = |old: &UnitOption| Assignment::of(old) == Assignment::of(option);
            !legacy.options.iter().any(is_same)
        };
        let changed = file.options.iter().find(is_new).map(|option| option.span.clone());
        let span = changed.or_else(|| file.oddities.iter().find_map(Oddity::error)?.span)?;
        Some(text.get(..span.start)?.matches('\n').count() + 1)
    }

    /// The text for options given one by one, as section, name and value.
    pub fn compose<'a>(options: impl IntoIterator<Item = [&'a str; 3]>) -> Result<String, Problem> {
        let option = |[section, name, value]: [&str; 3]| {
            let mut lines = value.split('\n').rev().skip(1);
            let fits = !section.is_empty()
                && !section.contains([']', '\n'])
                && !name.trim().is_empty()
                && !name.contains(['=', '\n'])
                && !name.trim_start().starts_with(['[', '#', ';'])
                && lines.all(|line| line.trim_end().ends_with('\\'));
            let [section, name, value] = [section, name, value].map(str::to_owned);
            if !fits {
                let message = format!("option {name:?} of section {section:?} cannot be written");
                return Err(Problem::error(
                    message,
                    "name both, and put a `\\` before each line break",
                ));
            }
            Ok(UnitOption { section, name, value, folded: None, span: 0..0 })
        };
        Ok(canonical(&options.into_iter().map(option).collect::<Result<Vec<_>, _>>()?))
    }

    /// The text as it was submitted.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The text that systemd is given. It is the submitted text, unless systemd would read that to
    /// mean something else than this file does.
    pub fn installed_text(&self) -> &str {
        self.installed.as_deref().unwrap_or(&self.text)
    }

    /// The installed text, if this file keeps a legacy meaning. Read anew, it means the same.
    pub fn legacy_text(&self) -> Option<&str> {
        (self.reading == Reading::Legacy).then(|| self.installed_text())
    }

    /// The options alone, with repeated sections merged.
    pub fn canonical(&self) -> String {
        canonical(&self.options)
    }

    /// The rules by which the text was read.
    pub fn reading(&self) -> Reading {
        self.reading
    }

    pub fn id(&self) -> TextId {
        self.id
    }

    pub fn hash(&self) -> UnitHash {
        self.hash
    }

    /// Every assignment, also those that a later one resets.
    pub fn options(&self) -> &[UnitOption] {
        &self.options
    }

    pub fn description(&self) -> Option<&str> {
        self.values("Unit", "Description").next()
    }

    /// Every assignment in a section, also those that a later one resets.
    pub(crate) fn section(&self, section: &str) -> impl Iterator<Item = &UnitOption> {
        self.options.iter().filter(move |option| option.section == section)
    }

    /// The assignments in a section that count: they have a value, which nothing later resets.
    pub(crate) fn in_force(&self, section: &str) -> impl Iterator<Item = &UnitOption> {
        in_force(&self.options, move |option| option.section == section)
    }

    /// An option's values since it was last reset.
    pub(crate) fn values(&self, section: &str, name: &str) -> impl Iterator<Item = &str> {
        let is_wanted = move |option: &UnitOption| option.section == section && option.name == name;
        in_force(&self.options, is_wanted).map(|option| option.value.as_str())
    }
}

/// Those of the wanted options that have a value, which nothing later resets.
fn in_force(
    options: &[UnitOption],
    is_wanted: impl Fn(&UnitOption) -> bool,
) -> impl Iterator<Item = &UnitOption> {
    let resets = options.iter().enumerate().filter(|(_, o)| is_wanted(o) && o.is_reset());
    let last_reset: BTreeMap<_, _> = resets.map(|(place, reset)| (reset.key(), place)).collect();
    options.iter().enumerate().filter_map(move |(place, option)| {
        let is_cleared = || last_reset.get(&option.key()).is_some_and(|&reset| reset > place);
        (is_wanted(option) && !option.value.is_empty() && !is_cleared()).then_some(option)
    })
}

/// Whether an empty assignment clears a value in one of fleetd's own sections.
fn has_resets(options: &[UnitOption]) -> bool {
    let given = options.iter().filter(|o| o.is_read_by_fleetd() && !o.value.is_empty());
    in_force(options, UnitOption::is_read_by_fleetd).count() < given.count()
}

/// An option apart from where and how it is written.
#[derive(PartialEq)]
struct Assignment<'a> {
    section: &'a str,
    name: &'a str,
    value: &'a str,
}

impl<'a> Assignment<'a> {
    fn of(UnitOption { section, name, value, .. }: &'a UnitOption) -> Self {
        Self { section, name, value }
    }
}

/// All that systemd and fleetd act on, in a form that two readings can be compared by.
fn meaning(options: &[UnitOption]) -> Vec<Assignment<'_>> {
    let systemds = options.iter().filter(|option| !option.is_read_by_fleetd());
    let ours = in_force(options, UnitOption::is_read_by_fleetd);
    let mut assignments: Vec<_> = systemds.chain(ours).map(Assignment::of).collect();
    assignments.sort_by_key(|assignment| assignment.section);
    assignments
}

fn canonical(options: &[UnitOption]) -> String {
    let mut sections: Vec<(&str, String)> = Vec::new();
    for option in options {
        let section = option.section.as_str();
        let line = format!("{}={}\n", option.name, option.written());
        match sections.iter_mut().rfind(|(known, _)| *known == section) {
            Some((_, text)) => text.push_str(&line),
            None => sections.push((section, format!("[{section}]\n{line}"))),
        }
    }
    sections.into_iter().map(|(_, text)| text).collect::<Vec<_>>().join("\n")
}
