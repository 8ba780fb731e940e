//! Faults found in a unit file, with their place.

use std::fmt;
use std::ops::Range;

/// Whether a problem stops a file from being accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

/// One fault in a unit file, with what to do about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub severity: Severity,
    /// This says what is wrong.
    pub message: String,
    /// This says what to do about it.
    pub help: String,
    /// These are the bytes of the file that it concerns, unless it concerns the whole.
    pub span: Option<Range<usize>>,
}

impl Problem {
    pub(crate) fn error(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { severity: Severity::Error, message: message.into(), help: help.into(), span: None }
    }

    pub(crate) fn warning(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(message, help) }
    }

    /// The same problem, as one that concerns these bytes of the file.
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

    /// Whether the file is refused for it.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// The problem's line in `text`, counted from 1.
    pub fn line(&self, text: &str) -> Option<usize> {
        line_number(text, self.span.as_ref()?)
    }

    /// The problem on one line, for where an excerpt cannot be shown.
    pub fn describe(&self, text: &str) -> String {
        match self.line(text) {
            Some(line) => format!("line {line}: {self}"),
            None => self.to_string(),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.message, self.help)
    }
}

impl std::error::Error for Problem {}

/// The line of `text` on which the span starts, counted from 1.
pub(crate) fn line_number(text: &str, span: &Range<usize>) -> Option<usize> {
    let before = text.get(..span.start)?;
    Some(before.matches('\n').count() + 1)
}
