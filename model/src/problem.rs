//! Faults found in a unit file, with their place.

use std::fmt;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub severity: Severity,
    pub message: String,
    /// What to do about it.
    pub help: String,
    /// The bytes of the file that it concerns, unless it concerns the whole.
    pub span: Option<Range<usize>>,
}

impl Problem {
    pub(crate) fn error(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { severity: Severity::Error, message: message.into(), help: help.into(), span: None }
    }

    pub(crate) fn warning(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(message, help) }
    }

    pub(crate) fn at(self, span: &Range<usize>) -> Self {
        Self { span: Some(span.clone()), ..self }
    }

    /// The same problem, as one that stops nothing.
    pub fn into_warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    /// Puts problems in the order of their file. Those that concern the whole of it come last.
    pub fn sort(problems: &mut [Problem]) {
        problems.sort_by_key(|problem| problem.span.as_ref().map_or(usize::MAX, |span| span.start));
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Its line in `text`, from 1.
    pub fn line(&self, text: &str) -> Option<usize> {
        Some(text.get(..self.span.as_ref()?.start)?.matches('\n').count() + 1)
    }

    /// The problem on one line, for where an excerpt cannot be shown.
    pub fn describe(&self, text: &str) -> String {
        self.line(text).map_or_else(|| self.to_string(), |line| format!("line {line}: {self}"))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.message, self.help)
    }
}

impl std::error::Error for Problem {}

/// The known word that `typed` is most likely a slip for, if any is near.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    known
        .into_iter()
        .filter(|word| word.len().abs_diff(typed.len()) <= 2)
        .map(|word| (strsim::osa_distance(&typed, &word.to_lowercase()), word))
        .filter(|&(distance, word)| distance <= if word.len() > 7 { 2 } else { 1 })
        .min()
        .map(|(_, word)| word)
}
