//! How large a revision is, and how large it may be.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::{InvalidStack, Revision, Source, StackName, Vars};
use crate::{TextId, UnitFile, UnitName};

/// The limit on what a stack declares. Two of these, and what is to go, fit one of etcd's requests.
const MAX_DECLARED_BYTES: usize = 512 * 1024;
/// The limit on a revision that also holds the units as they were before it.
const MAX_STORED_BYTES: usize = 1280 * 1024;

/// What protobuf adds to each name, text and variable, at most.
const BYTES_PER_ENTRY: usize = 32;
const BYTES_PER_GROUP: usize = 512;

/// No less than it takes to store what has been added.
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
            return self.add_entry(name.as_str().len());
        }
        for number in 1..=count {
            let digits = number.ilog10() as usize + 1;
            self.add_entry(name.as_str().len() + digits);
        }
    }

    /// A text counts once, however many units have it.
    pub fn add_text(&mut self, file: &UnitFile) {
        if self.texts.insert(file.id()) {
            self.add_entry(file.text().len());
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
        size.check(&self.origin)
    }

    fn bytes(&self) -> usize {
        const PER_PAIR: usize = 16;
        let pairs = self.files.iter().chain(&self.overrides);
        self.origin.len()
            + self.text.len()
            + pairs.map(|(key, value)| key.len() + value.len() + PER_PAIR).sum::<usize>()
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
        self.source.iter().for_each(|source| size.add_source(source));
        size.add_vars(&self.vars);
        size.add_vars(&self.inherited);
        self.groups.iter().for_each(|_| size.add_group());
        for change in self.changes() {
            size.add_entry(change.name.as_str().len());
            for version in change.before.iter().chain(&change.after) {
                size.add_text(&version.file);
            }
        }
        size
    }
}
