//! Judges one option's value by its entry in the catalog.

use super::catalog::{Entry, Flag, Form};
use super::messages::{ignored, refused};
use super::numbers::{bytes, percent, seconds};
use super::specifiers::{Allowed, UnknownSpecifier, expansions};
use super::split::{Backslash, split};
use super::{command, types};
use crate::name::UnitName;
use crate::problem::Problem;
use crate::text::suggest::closest;
use crate::text::words::BLANKS;
use crate::unit_file::option::UnitOption;

/// The type of a command line, which has rules of its own.
pub(super) const COMMAND: &str = "command";

/// What systemd makes of one assignment.
pub(super) struct Verdict {
    /// systemd acts on at least a part of it.
    pub takes_effect: bool,
    pub problems: Vec<Problem>,
}

/// Why a value, or one item of a list, is not valid.
struct Fault {
    item: String,
    why: String,
    help: String,
}

impl Fault {
    fn new(item: &str, why: impl Into<String>, help: impl Into<String>) -> Self {
        Self { item: item.to_owned(), why: why.into(), help: help.into() }
    }

    fn into_error(self, option: &str) -> Problem {
        refused(format!("`{}` in {option}= {}", self.item, self.why), self.help)
    }

    fn into_warning(self, option: &str) -> Problem {
        ignored(format!("`{}` in {option}=, which {}", self.item, self.why), self.help)
    }
}

/// Says whether systemd would act on an assignment, and what it would object to.
pub(super) fn judge(unit: &UnitName, entry: &Entry, option: &UnitOption) -> Verdict {
    let value = option.value.as_str();
    if value.is_empty() && (entry.has(Flag::Resets) || entry.has(Flag::Accumulates)) {
        return Verdict { takes_effect: entry.has(Flag::Resets), problems: Vec::new() };
    }
    if entry.forms.iter().any(|form| form.type_name == Some(COMMAND)) {
        let commands = command::read(unit, option);
        return Verdict { takes_effect: commands.count > 0, problems: commands.problems };
    }
    if let Some(problem) = obsolete_value(option) {
        return Verdict { takes_effect: true, problems: vec![problem] };
    }
    // A leading `-` asks systemd to carry on if the value cannot be used.
    let is_optional = value.starts_with('-') && entry.forms.iter().any(|form| form.prefix == "-");
    let is_fatal = entry.has(Flag::Fatal) && !is_optional;
    let mut verdict = Verdict { takes_effect: false, problems: Vec::new() };
    for item in items(entry, value) {
        match item.and_then(|item| check_item(unit, entry, &item)) {
            Ok(()) => verdict.takes_effect = true,
            Err(fault) if is_fatal => verdict.problems.push(fault.into_error(&option.name)),
            Err(fault) => verdict.problems.push(fault.into_warning(&option.name)),
        }
    }
    verdict
}

/// The warning for a value that systemd still takes, but gives a new meaning.
fn obsolete_value(option: &UnitOption) -> Option<Problem> {
    let is_output = matches!(option.name.as_str(), "StandardOutput" | "StandardError");
    let is_obsolete = is_output && matches!(option.value.as_str(), "syslog" | "syslog+console");
    if !is_obsolete {
        return None;
    }
    let help = format!("write {}", option.value.replace("syslog", "journal"));
    Some(Problem::warning("systemd would use the journal, as it no longer logs to syslog", help))
}

/// The parts of a value that must each have one of the entry's forms.
fn items(entry: &Entry, value: &str) -> Vec<Result<String, Fault>> {
    let list = match value.strip_prefix('~') {
        Some(inverted) if entry.has(Flag::Invertible) => inverted,
        _ => value,
    };
    if entry.has(Flag::Names) {
        let names = list.split(BLANKS).filter(|name| !name.is_empty());
        return names.map(|name| Ok(name.to_owned())).collect();
    }
    let words = if entry.has(Flag::EscapedList) {
        split(list, Backslash::Escapes)
    } else if entry.has(Flag::List) {
        split(list, Backslash::Quotes)
    } else {
        return vec![Ok(value.to_owned())];
    };
    let mut items = Vec::new();
    for word in words.complete {
        if word.has_unknown_escape {
            let why = "has an unknown escape, and all after it";
            items.push(Err(Fault::new(&word.text, why, "write `\\\\` for a backslash")));
            return items;
        }
        items.push(Ok(word.text));
    }
    if words.has_open_quote {
        items.push(Err(Fault::new(value, "leaves a quote open", "close it")));
    }
    items
}

/// Fails unless some expansion of the item's specifiers is valid.
fn check_item(unit: &UnitName, entry: &Entry, item: &str) -> Result<(), Fault> {
    let candidates = if entry.has(Flag::Specifiers) {
        expansions(unit, item, Allowed::All)
    } else if entry.has(Flag::Name) || entry.has(Flag::Names) {
        expansions(unit, item, Allowed::InUnitNames)
    } else {
        Ok(vec![item.to_owned()])
    };
    let candidates = candidates.map_err(|UnknownSpecifier(c)| {
        Fault::new(item, format!("has the unknown specifier %{c}"), UnknownSpecifier::HELP)
    })?;
    if candidates.iter().any(|candidate| is_valid(entry, candidate)) {
        return Ok(());
    }
    Err(Fault::new(item, "is not valid", advice(entry, item)))
}

fn is_valid(entry: &Entry, text: &str) -> bool {
    let has_form = |text: &str| entry.forms.iter().any(|form| matches_form(form, text));
    match text.split_once(':') {
        Some((first, _)) if entry.has(Flag::Qualified) => has_form(first),
        Some((soft, hard)) if entry.has(Flag::SoftAndHard) => {
            has_form(soft) && has_form(hard) && is_in_order(soft, hard)
        }
        _ => {
            let is_forbidden_zero = entry.has(Flag::Nonzero) && amount(text) == Some(0.0);
            has_form(text) && !is_forbidden_zero
        }
    }
}

/// A size, a share or a time span as a number.
fn amount(text: &str) -> Option<f64> {
    bytes(text).or(percent(text)).or(seconds(text))
}

/// Whether a soft limit is within its hard limit, as far as that can be told.
fn is_in_order(soft: &str, hard: &str) -> bool {
    match (amount(soft), amount(hard)) {
        (Some(soft), Some(hard)) => soft <= hard,
        _ => true,
    }
}

fn matches_form(form: &Form, text: &str) -> bool {
    let Some(rest) = text.strip_prefix(form.prefix) else { return false };
    match form.type_name {
        Some(type_name) => types::accepts(type_name, rest),
        None => rest.is_empty(),
    }
}

/// How to write a valid value in place of `item`.
fn advice(entry: &Entry, item: &str) -> String {
    if item.contains(" #") || item.starts_with('#') {
        return "a comment needs a line of its own".to_owned();
    }
    let words = entry.forms.iter().filter(|form| form.type_name.is_none()).map(|form| form.prefix);
    if let Some(meant) = closest(item, words.filter(|word| word.len() > 2)) {
        return format!("did you mean {meant}?");
    }
    let forms: Vec<_> = entry.forms.iter().filter_map(describe_form).collect();
    let mut advice = match &forms[..] {
        [only] => format!("write {only}"),
        _ => format!("write one of: {}", forms.join(", ")),
    };
    if entry.has(Flag::Nonzero) {
        advice += ", and not zero";
    }
    if entry.has(Flag::SoftAndHard) {
        advice += ", or two as SOFT:HARD with the lower first";
    }
    advice
}

/// A form as advice lists it, unless it is not worth listing.
fn describe_form(form: &Form) -> Option<String> {
    let Some(type_name) = form.type_name else { return Some(form.prefix.to_owned()) };
    if form.prefix.is_empty() {
        Some(types::describe(type_name))
    } else if form.prefix.ends_with(':') {
        Some(format!("{}{}", form.prefix, type_name.to_uppercase()))
    } else {
        // The other prefixes only vary a form that is listed anyway.
        None
    }
}
