//! Operations and their steps, in words and as JSON. A dry run and a real one share the JSON.

use std::collections::BTreeSet;

use fleet_client::decode::OperationStatus;
use fleet_model::{Stage, Step, Steps, UnitName, Verdict};
use fleet_scheduler::effects::{Allocation, Effects};
use serde_json::{Value, json};

use super::format::{self, Length, non_empty};
use super::safe_text::SafeText;
use super::table;
use super::write::{complain, say};

fn unit_names(step: &Step) -> String {
    let names: Vec<_> = step.units.iter().map(UnitName::as_str).collect();
    names.join(" ")
}

/// Prints what a step of a dry run would do.
pub(crate) fn print_planned_step(step: &Step) {
    let units = unit_names(step);
    let from = step.from.short();
    let reason = &step.detail;
    match (step.stage, &step.to) {
        (Stage::Moved, Some(to)) => say!("Would move {units} from {from} to {}", to.short()),
        (Stage::Stopped, _) => say!("Would stop {units} on {from}: {reason}"),
        (Stage::Failed, _) => complain!("{step}"),
        _ => say!("Would skip {units}: {reason}"),
    }
}

/// Prints which units a dry run would take off machines, and which it would put on them.
pub(crate) fn print_effects(effects: &Effects) {
    for Allocation { unit, machine } in &effects.removed {
        say!("Would take {unit} off {}", machine.short());
    }
    for Allocation { unit, machine } in &effects.added {
        say!("Would put {unit} on {}", machine.short());
    }
}

/// An operation's steps, one to a row.
pub(crate) fn steps_table(steps: &Steps) -> SafeText {
    let rows = steps.iter().map(|(index, step)| {
        let to = match &step.to {
            Some(to) => format::machine_id(to.as_str(), Length::Short),
            None => "-".to_owned(),
        };
        vec![
            (index + 1).to_string(),
            format::machine_id(step.from.as_str(), Length::Short),
            to,
            step.stage.to_string(),
            unit_names(step),
            format::or_dash(&step.remarks()),
        ]
    });
    table::with_header(&["STEP", "FROM", "TO", "STAGE", "UNITS", "DETAIL"], rows)
}

/// How many steps have ended, as in `2/5`.
pub(crate) fn progress(steps: &Steps) -> String {
    let ended = steps.values().filter(|step| step.stage.is_final()).count();
    format!("{ended}/{}", steps.len())
}

/// An operation that the leader has been given.
pub(crate) fn operation_json(status: &OperationStatus) -> Value {
    let OperationStatus { id, operation, steps } = status;
    let problems = operation.outcome.iter().flat_map(|outcome| outcome.problems.clone());
    let mut value = steps_json(&Vec::from_iter(steps.values()));
    value["id"] = id.0.into();
    value["request"] = operation.request.to_string().into();
    value["state"] = operation.state().into();
    value["created"] = format::time(operation.created).into();
    value["problems"] = problems.collect();
    value
}

/// Steps that no operation was stored for: those of a dry run, or of a request with nothing to do.
pub(crate) fn plan_json(steps: &[Step], verdict: Verdict) -> Value {
    let mut value = steps_json(&Vec::from_iter(steps));
    value["id"] = Value::Null;
    value["state"] = verdict.to_string().into();
    value
}

/// The object, with the keys `added` and `removed` for what a dry run would change.
pub(crate) fn with_effects(mut object: Value, effects: &Effects) -> Value {
    object["added"] = allocations_json(&effects.added);
    object["removed"] = allocations_json(&effects.removed);
    object
}

fn allocations_json(allocations: &BTreeSet<Allocation>) -> Value {
    let to_json = |Allocation { unit, machine }: &_| json!({"unit": unit, "machine": machine});
    allocations.iter().map(to_json).collect()
}

fn steps_json(steps: &[&Step]) -> Value {
    let whole_steps = steps.iter().map(|step| {
        json!({
            "units": step.units,
            "from": step.from,
            "to": step.to,
            "stage": step.stage.to_string(),
            "cutShort": step.cut_short,
            "reason": non_empty(&step.detail),
        })
    });
    json!({
        "steps": whole_steps.collect::<Value>(),
        "moved": units_at(Stage::Moved, steps),
        "stopped": units_at(Stage::Stopped, steps),
        "failed": units_at(Stage::Failed, steps),
    })
}

/// An object for each unit of the steps that are at that stage.
fn units_at(stage: Stage, steps: &[&Step]) -> Vec<Value> {
    let mut units = Vec::new();
    for step in steps.iter().filter(|step| step.stage == stage) {
        for unit in &step.units {
            units.push(json!({
                "unit": unit,
                "from": step.from,
                "to": step.to,
                "reason": non_empty(&step.detail),
            }));
        }
    }
    units
}
