//! A stack file as it is written.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;

use serde::Deserialize;
use toml::{Spanned, Value};

use super::{InvalidStack, Policy, StackName};

/// All that a stack is made from, its parent apart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Source {
    /// The stack file's path, for messages.
    pub origin: String,
    pub text: String,
    /// By their paths as the stack file gives them.
    pub files: BTreeMap<String, String>,
    /// From `--set`.
    pub overrides: BTreeMap<String, String>,
}

/// What must be known before a stack can be rendered.
pub struct Outline {
    pub name: StackName,
    pub parent: Option<StackName>,
    /// The line that names the parent, if there is one.
    pub parent_line: u32,
    /// Each file that it names, with the first line that does.
    pub files: BTreeMap<String, u32>,
}

/// Where a text's lines end, so that finding thousands of places does not read it each time.
pub(super) struct Lines(Vec<usize>);

impl Lines {
    pub fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(at, _)| at).collect())
    }

    /// The line on which the span starts, from 1.
    pub fn number(&self, span: Range<usize>) -> u32 {
        self.0.partition_point(|end| *end < span.start) as u32 + 1
    }
}

type Table = BTreeMap<String, Spanned<Value>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Manifest {
    name: Spanned<String>,
    parent: Option<Spanned<String>>,
    #[serde(default)]
    pub vars: Table,
    #[serde(default)]
    pub update: Table,
    #[serde(default, rename = "group")]
    pub groups: Vec<GroupEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GroupEntry {
    pub name: Spanned<String>,
    pub unit: Spanned<String>,
    pub count: Option<Spanned<Value>>,
    #[serde(default)]
    pub with: Vec<Spanned<String>>,
    pub enabled: Option<Spanned<Value>>,
    #[serde(default)]
    pub update: Table,
}

impl GroupEntry {
    pub fn paths(&self) -> impl Iterator<Item = &Spanned<String>> {
        [&self.unit].into_iter().chain(&self.with)
    }
}

impl Source {
    /// Parses the stack file. Hostile TOML can abort the process, so programs call this through a
    /// [`Renderer`](super::Renderer).
    pub fn outline(&self) -> Result<Outline, InvalidStack> {
        self.outline_of(&self.manifest()?)
    }

    pub(super) fn outline_of(&self, manifest: &Manifest) -> Result<Outline, InvalidStack> {
        let named = |name: &Spanned<String>| {
            StackName::declared(name.get_ref()).map_err(|e| self.fault(name.span(), e))
        };
        let lines = Lines::of(&self.text);
        let mut files = BTreeMap::new();
        for path in manifest.groups.iter().flat_map(GroupEntry::paths) {
            files.entry(path.get_ref().clone()).or_insert(lines.number(path.span()));
        }
        Ok(Outline {
            name: named(&manifest.name)?,
            parent: manifest.parent.as_ref().map(named).transpose()?,
            parent_line: manifest.parent.as_ref().map_or(1, |parent| lines.number(parent.span())),
            files,
        })
    }

    pub(super) fn manifest(&self) -> Result<Manifest, InvalidStack> {
        toml::from_str(&self.text).map_err(|error| {
            let is_no_list = error.message().ends_with("expected a sequence");
            let help = if is_no_list { "; write [[group]], and with = [\"…\"]" } else { "" };
            self.fault(error.span().unwrap_or_default(), format!("{}{help}", error.message()))
        })
    }

    pub(super) fn policy(
        &self,
        mut policy: Policy,
        update: &Table,
    ) -> Result<Policy, InvalidStack> {
        for (key, value) in update {
            let written =
                value.get_ref().as_str().map_or_else(|| value.get_ref().to_string(), str::to_owned);
            policy.set(key, &written).map_err(|why| self.fault(value.span(), why))?;
        }
        Ok(policy)
    }

    /// A line of the stack file, as messages name it.
    pub fn line(&self, number: u32) -> String {
        format!("{}:{number}", self.origin)
    }

    pub(super) fn place(&self, span: Range<usize>) -> String {
        self.line(Lines::of(&self.text).number(span))
    }

    pub(super) fn fault(&self, span: Range<usize>, message: impl Display) -> InvalidStack {
        InvalidStack(format!("{}: {message}", self.place(span)))
    }

    /// Where a file that the stack file names is.
    pub fn path_of(&self, file: &str) -> String {
        match self.origin.rsplit_once('/').filter(|_| !file.starts_with('/')) {
            Some((folder, _)) => format!("{folder}/{file}"),
            None => file.to_owned(),
        }
    }
}
