//! Picks units by name, machine and stack, alike for listings, logs and usage.

use fleet_model::stack::StackName;
use fleet_model::{MachineId, UnitName, UnitPattern, UnitStatus};
use fleet_proto::{parse_optional, v1 as pb};
use fleet_registry::Records;

use crate::convert::parse_patterns;
use crate::error::ApiError;

/// The default passes everything.
#[derive(Clone, Default)]
pub(crate) struct UnitFilter {
    pub patterns: Vec<UnitPattern>,
    pub machine: Option<MachineId>,
    pub stack: Option<StackName>,
}

impl UnitFilter {
    pub fn parse(filter: Option<pb::UnitFilter>) -> Result<Self, ApiError> {
        let filter = filter.unwrap_or_default();
        Ok(Self {
            patterns: parse_patterns(&filter.patterns)?,
            machine: parse_optional(&filter.machine)?,
            stack: parse_optional(&filter.stack)?,
        })
    }

    /// Whether it picks by name or by stack.
    pub fn picks_units(&self) -> bool {
        !self.patterns.is_empty() || self.stack.is_some()
    }

    /// A mistyped stack must not pass for one that has no units.
    pub fn check_stack_exists(&self, records: &Records) -> Result<(), ApiError> {
        match &self.stack {
            Some(name) if records.stacks().all(|(other, _)| other != name) => {
                Err(ApiError::UnknownStack(records.catalog().lacks(name)))
            }
            _ => Ok(()),
        }
    }

    pub fn has_unit(&self, records: &Records, name: &UnitName) -> bool {
        let is_in = |stack: &StackName| records.ownership(name).stack_of(name) == *stack;
        UnitPattern::any_matches(&self.patterns, name) && self.stack.as_ref().is_none_or(is_in)
    }

    pub fn has_machine(&self, machine: &MachineId) -> bool {
        self.machine.as_ref().is_none_or(|only| only == machine)
    }

    /// The reports that it passes.
    pub fn statuses<'a>(
        &self,
        records: &'a Records,
    ) -> impl Iterator<Item = (&'a UnitName, &'a MachineId, &'a UnitStatus)> {
        let all = records.statuses();
        all.filter(|(name, machine, _)| self.has_machine(machine) && self.has_unit(records, name))
    }
}
