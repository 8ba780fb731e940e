//! A stack file's TOML, as it is written.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::{Spanned, Value};

use super::error::InvalidStack;
use super::name::StackName;
use super::source::{LineIndex, Source};

/// A table whose values know their place in the file.
pub(super) type Table = BTreeMap<String, Spanned<Value>>;

/// The whole of a stack file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StackFile {
    name: Spanned<String>,
    parent: Option<Spanned<String>>,
    #[serde(default)]
    pub vars: Table,
    /// This is the policy of every group that does not override it.
    #[serde(default)]
    pub update: Table,
    #[serde(default, rename = "group")]
    pub groups: Vec<GroupEntry>,
}

/// One `[[group]]`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GroupEntry {
    pub name: Spanned<String>,
    /// This is the path of the main unit's file.
    pub unit: Spanned<String>,
    /// This is a number, or an expression that comes to one.
    pub count: Option<Spanned<Value>>,
    /// These are the paths of the companions' files.
    #[serde(default)]
    pub with: Vec<Spanned<String>>,
    /// This is a boolean, or an expression that comes to one.
    pub enabled: Option<Spanned<Value>>,
    /// With `"once"`, the main unit is a job that must succeed once for each version.
    pub run: Option<Spanned<String>>,
    #[serde(default)]
    pub update: Table,
}

impl GroupEntry {
    /// The path of the main unit, and then those of the companions.
    pub fn paths(&self) -> impl Iterator<Item = &Spanned<String>> {
        std::iter::once(&self.unit).chain(&self.with)
    }
}

/// What must be known before a stack can be rendered.
pub struct Outline {
    pub name: StackName,
    pub parent: Option<StackName>,
    /// This line names the parent, if there is one.
    pub parent_line: u32,
    /// These are the files that the stack file names, each with the first line that does.
    pub files: BTreeMap<String, u32>,
}

impl Source {
    /// Parses the stack file. Hostile TOML can abort the process, so programs call this through a
    /// [`Renderer`](super::Renderer).
    pub fn outline(&self) -> Result<Outline, InvalidStack> {
        StackFile::parse(self)?.outline(self)
    }
}

impl StackFile {
    pub fn parse(source: &Source) -> Result<Self, InvalidStack> {
        toml::from_str(&source.text).map_err(|error| {
            let mut message = error.message().to_owned();
            if message.ends_with("expected a sequence") {
                message.push_str("; write [[group]], and with = [\"…\"]");
            }
            source.error_at(error.span().unwrap_or_default(), message)
        })
    }

    pub fn outline(&self, source: &Source) -> Result<Outline, InvalidStack> {
        let stack_name = |name: &Spanned<String>| {
            StackName::declared(name.get_ref()).map_err(|why| source.error_at(name.span(), why))
        };
        let name = stack_name(&self.name)?;
        let parent = self.parent.as_ref().map(stack_name).transpose()?;
        let lines = LineIndex::of(&source.text);
        let parent_line = self.parent.as_ref().map_or(1, |parent| lines.line_number(parent.span()));
        let mut files = BTreeMap::new();
        for path in self.groups.iter().flat_map(GroupEntry::paths) {
            files.entry(path.get_ref().clone()).or_insert(lines.line_number(path.span()));
        }
        Ok(Outline { name, parent, parent_line, files })
    }
}
