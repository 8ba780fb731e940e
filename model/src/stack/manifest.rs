//! A stack file as it is written.

use std::collections::{BTreeMap, BTreeSet};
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
    /// Each file that it names, with the place where it does.
    pub files: BTreeSet<(String, String)>,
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
    pub fn outline(&self) -> Result<Outline, InvalidStack> {
        let manifest = self.manifest()?;
        let named = |name: &Spanned<String>| {
            StackName::declared(name.get_ref()).map_err(|e| self.fault(name.span(), e))
        };
        let paths = manifest.groups.iter().flat_map(GroupEntry::paths);
        Ok(Outline {
            name: named(&manifest.name)?,
            parent: manifest.parent.as_ref().map(named).transpose()?,
            files: paths.map(|path| (path.get_ref().clone(), self.place(path.span()))).collect(),
        })
    }

    /// An error at the line that names the parent.
    pub fn parent_fault(&self, message: impl Display) -> InvalidStack {
        let parent = self.manifest().ok().and_then(|manifest| manifest.parent);
        self.fault(parent.map_or(0..0, |parent| parent.span()), message)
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

    pub(super) fn place(&self, span: Range<usize>) -> String {
        let line = self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
        format!("{}:{line}", self.origin)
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

    pub(super) fn bytes(&self) -> usize {
        const PER_PAIR: usize = 16;
        let pairs = self.files.iter().chain(&self.overrides);
        self.origin.len()
            + self.text.len()
            + pairs.map(|(key, value)| key.len() + value.len() + PER_PAIR).sum::<usize>()
    }
}
