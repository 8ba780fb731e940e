//! Splits the value of an `[X-Fleet]` option into terms, and expands its specifiers.

use super::glob::Glob;
use super::health::EXEC_PREFIX;
use super::table::Key;
use crate::name::UnitName;
use crate::problem::Problem;
use crate::text::words::{append_for_shell, words};

/// The terms of one assignment. For most options they are its words, which may be quoted.
pub(super) fn split(unit: &UnitName, key: Key, value: &str) -> Result<Vec<String>, Problem> {
    let value = expand_specifiers(unit, key, value);
    if is_one_term(key, &value) {
        return Ok(vec![value]);
    }
    let Some(terms) = words(&value) else {
        return Err(Problem::error("a quote is left open", "close it"));
    };
    if terms.iter().any(|term| term.starts_with(['#', ';'])) {
        return Err(Problem::error("a comment cannot follow a value", "give it a line of its own"));
    }
    // Blanks may stand around the `=` of an amount, so `Resources` splits its list itself.
    if key == Key::Resources && !terms.is_empty() {
        return Ok(vec![terms.join(" ")]);
    }
    // The words of these two belong together.
    if matches!(key, Key::Artifact | Key::Secret) && !terms.is_empty() {
        return Ok(vec![value]);
    }
    Ok(terms)
}

/// An instance's name may hold a `\`, which a pattern or a shell would take for an escape.
fn expand_specifiers(unit: &UnitName, key: Key, value: &str) -> String {
    match key {
        Key::Conflicts | Key::Replaces => {
            unit.expand_with(value, |pattern, part| pattern.push_str(&Glob::escape(part)))
        }
        // A check is split from its list first, as only then is it known to be a command.
        Key::HealthCheck => value.to_owned(),
        // The instances of a template share one manifest, and a URL has a `%` of its own.
        Key::File | Key::LiveFile | Key::Artifact | Key::Secret => value.to_owned(),
        Key::Validate => unit.expand_with(value, append_for_shell),
        _ => unit.expand(value),
    }
}

/// Whether the value is one term although it may hold blanks.
fn is_one_term(key: Key, value: &str) -> bool {
    match key {
        // An unquoted `rack=row 1` is one term, as it was to fleet. So is `cores >= 8`.
        Key::MachineMetadata => {
            let has_quote_or_comment = value.contains(['"', '\'', '#', ';']);
            !has_quote_or_comment && count_operators(value) == 1
        }
        Key::HealthCheck => value.starts_with(EXEC_PREFIX),
        Key::Confine | Key::Validate | Key::StopDelay | Key::Schedule | Key::MoveAfter => {
            !value.is_empty()
        }
        _ => false,
    }
}

fn count_operators(value: &str) -> usize {
    let signs = value.matches(['=', '<', '>']).count();
    let counted_twice = value.matches("<=").count() + value.matches(">=").count();
    signs - counted_twice
}
