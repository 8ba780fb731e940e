//! How large a revision is, and how large it may be.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::error::InvalidStack;
use super::name::StackName;
use super::revision::Revision;
use super::source::Source;
use super::vars::Vars;
use crate::inputs::file::FileBudget;
use crate::name::UnitName;
use crate::unit_file::digest::TextId;
use crate::unit_file::file::UnitFile;

/// The limit on what a stack declares. Two of these, and what is to go, fit one of etcd's requests.
const MAX_DECLARED_BYTES: usize = 512 * 1024;
/// The limit on a revision that also holds the units as they were before it.
const MAX_STORED_BYTES: usize = 1280 * 1024;

/// What protobuf adds to each name, text and variable, at most.
const BYTES_PER_ENTRY: usize = 32;
/// What a group's name and policy take up, at most.
const BYTES_PER_GROUP: usize = 512;
/// What protobuf adds to each of a source's files and overrides, at most.
const BYTES_PER_PAIR: usize = 16;
/// What an attachment takes up besides its path, at most.
const BYTES_PER_ATTACHMENT: usize = 56;

/// An upper bound on the bytes that it takes to store what has been added.
///
/// It is added up piece by piece, so that a stack can be refused before its instances are made.
#[derive(Default)]
pub(super) struct Size {
    bytes: usize,
    texts: BTreeSet<TextId>,
}

impl Size {
    fn add_entry(&mut self, bytes: usize) {
        self.bytes += bytes + BYTES_PER_ENTRY;
    }

    pub fn add_source(&mut self, source: &Source) {
        self.add_entry(source.bytes());
    }

    pub fn add_vars(&mut self, vars: &Vars) {
        for (key, value) in vars {
            self.add_entry(key.len() + value.to_string().len());
        }
    }

    pub fn add_group(&mut self) {
        self.bytes += BYTES_PER_GROUP;
    }

    /// Adds the names of a template's instances 1 to `count`, or else the unit's own name.
    pub fn add_units(&mut self, name: &UnitName, count: u32) {
        if !name.is_template() {
            self.add_entry(name.as_str().len());
            return;
        }
        for number in 1..=count {
            let digits = number.ilog10() as usize + 1;
            self.add_entry(name.as_str().len() + digits);
        }
    }

    /// Adds a text. It counts once, however many units have it.
    pub fn add_text(&mut self, file: &UnitFile) {
        let is_new = self.texts.insert(file.id());
        if is_new {
            self.add_entry(file.text().len() + file.manifest().stored_bytes());
        }
    }

    /// Fails if this is more than a stack may declare.
    pub fn check(&self, stack: impl Display) -> Result<(), InvalidStack> {
        self.check_against(MAX_DECLARED_BYTES, stack)
    }

    fn check_against(&self, limit: usize, stack: impl Display) -> Result<(), InvalidStack> {
        if self.bytes <= limit {
            return Ok(());
        }
        Err(InvalidStack(format!(
            "the files and unit names of {stack} come to {} bytes or more, and the limit is \
             {limit}; split it into several stacks",
            self.bytes
        )))
    }
}

impl Source {
    /// Fails if the files alone are more than a stack may declare.
    pub fn check_size(&self) -> Result<(), InvalidStack> {
        let mut size = Size::default();
        size.add_source(self);
        size.check(&self.origin)?;

        let mut budget = FileBudget::default();
        for (path, file) in &self.attachments {
            budget.spend(path, file.size).map_err(|why| InvalidStack(why.to_string()))?;
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        let mut bytes = self.origin.len() + self.text.len();
        for (key, value) in self.files.iter().chain(&self.overrides) {
            bytes += key.len() + value.len() + BYTES_PER_PAIR;
        }
        for path in self.attachments.keys() {
            bytes += path.len() + BYTES_PER_ATTACHMENT;
        }
        bytes
    }
}

impl Revision {
    /// Fails if a revision that holds only what is declared is too large.
    pub fn check_declared_size(&self, name: &StackName) -> Result<(), InvalidStack> {
        self.size().check(name)
    }

    /// Fails if a revision that also holds what it replaces is too large to store.
    pub fn check_stored_size(&self, name: &StackName) -> Result<(), InvalidStack> {
        self.size().check_against(MAX_STORED_BYTES, name)
    }

    fn size(&self) -> Size {
        let mut size = Size::default();
        if let Some(source) = &self.source {
            size.add_source(source);
        }
        size.add_vars(&self.vars);
        size.add_vars(&self.inherited);
        for _ in &self.groups {
            size.add_group();
        }
        for change in self.changes() {
            size.add_entry(change.name.as_str().len());
            for target in change.before.iter().chain(&change.after) {
                size.add_text(&target.file);
            }
        }
        size
    }
}
