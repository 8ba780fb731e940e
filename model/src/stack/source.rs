//! The files that a stack is made from, and how messages name a place in them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;

use super::error::InvalidStack;
use crate::inputs::file::StoredFile;
use crate::machine::selector::MachineSelector;

/// All that a stack is made from, apart from its parent's variables.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Source {
    /// This is the stack file's path, for messages.
    pub origin: String,
    /// This is the stack file itself.
    pub text: String,
    /// These are the unit files, and the templates among the attachments. Each is found by its path
    /// from the stack file.
    pub files: BTreeMap<String, String>,
    /// These are the files that the units' `File=` names, found in the same way.
    pub attachments: BTreeMap<String, StoredFile>,
    /// These are the variables that were given with `--set`.
    pub overrides: BTreeMap<String, String>,
    /// If the stack is confined, each of its units is given a `Confine=` with these machines.
    pub machines: Option<MachineSelector>,
}

impl Source {
    /// A line of the stack file, as messages name it.
    pub fn line(&self, number: u32) -> String {
        format!("{}:{number}", self.origin)
    }

    /// The line on which a span of the stack file starts, as messages name it.
    pub(super) fn line_at(&self, span: Range<usize>) -> String {
        self.line(LineIndex::of(&self.text).line_number(span))
    }

    /// An error that names the line of the stack file on which the span starts.
    pub(super) fn error_at(&self, span: Range<usize>, message: impl Display) -> InvalidStack {
        InvalidStack(format!("{}: {message}", self.line_at(span)))
    }

    /// What comes before the path in a `File=` of that unit file, to make it an attachment's path.
    pub fn folder_of(unit_file: &str) -> &str {
        &unit_file[..unit_file.rfind('/').map_or(0, |slash| slash + 1)]
    }

    /// The path of a file that the stack file names. A relative one is beside the stack file.
    pub fn path_of(&self, file: &str) -> String {
        match self.origin.rsplit_once('/') {
            Some((folder, _)) if !file.starts_with('/') => format!("{folder}/{file}"),
            _ => file.to_owned(),
        }
    }
}

/// Where a text's lines end, so that finding thousands of places does not read it each time.
pub(super) struct LineIndex {
    ends: Vec<usize>,
}

impl LineIndex {
    pub fn of(text: &str) -> Self {
        Self { ends: text.match_indices('\n').map(|(at, _)| at).collect() }
    }

    /// The line on which the span starts, counted from 1.
    pub fn line_number(&self, span: Range<usize>) -> u32 {
        let lines_before = self.ends.partition_point(|end| *end < span.start);
        lines_before as u32 + 1
    }
}
