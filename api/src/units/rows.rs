//! Each unit's state in a word, with the reason for it, whether or not a machine reports it.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{DesiredState, MachineId, TextId, UnitName};
use fleet_proto::format_optional;
use fleet_proto::v1::overview::Row;
use fleet_registry::{Error, Records};
use fleet_scheduler::monitor::UNPLACED;

/// The rows of all units, including those that machines still have and the cluster has not.
pub(crate) fn unit_rows(records: &Records) -> Vec<Row> {
    rows_where(records, |_| true)
}

/// The same, for the units that are picked.
pub(super) fn rows_where(records: &Records, is_picked: impl Fn(&UnitName) -> bool) -> Vec<Row> {
    let reported = records.statuses().map(|(name, ..)| name);
    let names: BTreeSet<_> =
        records.unit_names().chain(reported).filter(|it| is_picked(it)).collect();
    let mut globals = Globals::default();
    names.into_iter().flat_map(|name| rows_of_unit(records, name, &mut globals)).collect()
}

/// Whether each text is that of a global, so that a template is parsed once for all its instances.
#[derive(Default)]
struct Globals(BTreeMap<TextId, bool>);

impl Globals {
    /// The answer is `None` if there is no such unit.
    fn is_global(&mut self, records: &Records, name: &UnitName) -> Result<Option<bool>, Error> {
        if let Some(known) = records.intent(name).and_then(|intent| self.0.get(&intent.text)) {
            return Ok(Some(*known));
        }
        let Some(unit) = records.unit(name)? else { return Ok(None) };
        self.0.insert(unit.intent.text, unit.spec.placement.global);
        Ok(Some(unit.spec.placement.global))
    }
}

/// A row for each machine that reports the unit, and one for what those leave unsaid.
fn rows_of_unit(records: &Records, name: &UnitName, globals: &mut Globals) -> Vec<Row> {
    let mut rows = Vec::new();
    for (machine, status) in records.statuses_of(name) {
        let row = row_on(machine, status.phase.word(), &status.detail);
        rows.push(Row { stuck: status.phase.is_bad(), ..row });
    }
    if let Some(row) = unreported_row(records, name, &rows, globals) {
        rows.push(row);
    }
    let stack = format_optional(records.ownership(name).owner);
    for row in &mut rows {
        row.unit = name.to_string();
        row.stack = stack.clone();
    }
    rows
}

/// The row of a unit that is not where it should be, or that no machine has any reason to report.
fn unreported_row(
    records: &Records,
    name: &UnitName,
    reported: &[Row],
    globals: &mut Globals,
) -> Option<Row> {
    let is_global = match globals.is_global(records, name) {
        Ok(is_global) => is_global?,
        Err(error) => return Some(stuck_row("failed", &error.to_string())),
    };
    if records.intent(name)?.state == DesiredState::Inactive {
        return (reported.is_empty() && !name.is_template()).then(|| row("inactive", ""));
    }
    if is_global {
        return reported
            .is_empty()
            .then(|| stuck_row(UNPLACED, "no machine has taken this global"));
    }
    let Some(placement) = records.placement(name) else {
        return Some(row("pending", "no engine has planned for it yet"));
    };
    let Some(machine) = placement.machine() else {
        return Some(stuck_row(UNPLACED, &placement.reason));
    };
    let is_silent = records.status(name, machine).is_none();
    is_silent.then(|| row_on(machine, "pending", "its machine has not answered"))
}

fn row(state: &str, detail: &str) -> Row {
    Row { state: state.into(), detail: detail.into(), ..Row::default() }
}

fn row_on(machine: &MachineId, state: &str, detail: &str) -> Row {
    Row { machine: machine.to_string(), ..row(state, detail) }
}

/// A row that an operator must see to.
fn stuck_row(state: &str, detail: &str) -> Row {
    Row { stuck: true, ..row(state, detail) }
}
