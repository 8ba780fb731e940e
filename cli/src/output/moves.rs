//! Steps and their side effects, in words and as JSON. A dry run and a real one share the JSON.

use std::collections::BTreeSet;

use fleet_model::{Operation, OperationId, Stage, Step, Steps, UnitName};
use serde_json::{Value, json};

use super::json::text;
use super::table::align;
use super::{complain, machine_id, print, say, time};
use crate::what_if::{Copy, Effects};

fn units(step: &Step) -> String {
    step.units.iter().map(UnitName::as_str).collect::<Vec<_>>().join(" ")
}

pub(crate) fn foretell(step: &Step) {
    let (units, from, why) = (units(step), step.from.short(), &step.detail);
    match (step.stage, &step.to) {
        (Stage::Moved, Some(to)) => say!("Would move {units} from {from} to {}", to.short()),
        (Stage::Stopped, _) => say!("Would stop {units} on {from}: {why}"),
        (Stage::Failed, _) => complain!("{step}"),
        _ => say!("Would skip {units}: {why}"),
    }
}

pub(crate) fn foretell_effects(Effects { added, removed }: &Effects) {
    removed.iter().for_each(|(unit, machine)| say!("Would take {unit} off {}", machine.short()));
    added.iter().for_each(|(unit, machine)| say!("Would put {unit} on {}", machine.short()));
}

pub(crate) fn table(steps: &Steps) {
    let header = ["STEP", "FROM", "TO", "STAGE", "UNITS", "DETAIL"].map(String::from).to_vec();
    let row = |(index, step): (&u32, &Step)| {
        let to = step.to.as_ref().map_or("-".into(), |to| machine_id(to.as_str(), false));
        let from = machine_id(step.from.as_str(), false);
        let remarks = step.remarks();
        let detail = text(&remarks).unwrap_or("-");
        vec![(index + 1).to_string(), from, to, step.stage.to_string(), units(step), detail.into()]
    };
    print(align(&[header].into_iter().chain(steps.iter().map(row)).collect::<Vec<_>>()));
}

pub(crate) fn state(operation: &Operation) -> String {
    match &operation.outcome {
        Some(outcome) => outcome.verdict.to_string(),
        None if operation.cancelled => "cancelling".into(),
        None => "running".into(),
    }
}

pub(crate) fn progress(steps: &Steps) -> String {
    format!("{}/{}", steps.values().filter(|step| step.stage.is_final()).count(), steps.len())
}

pub(crate) fn steps_json<'a>(steps: impl Iterator<Item = &'a Step> + Clone) -> Value {
    let whole = |step: &Step| {
        json!({
            "units": step.units,
            "from": step.from,
            "to": step.to,
            "stage": step.stage.to_string(),
            "cutShort": step.cut_short,
            "reason": text(&step.detail),
        })
    };
    let at = |stage| {
        let units = steps.clone().filter(move |step| step.stage == stage).flat_map(|step| {
            step.units.iter().map(|unit| {
                json!({
                    "unit": unit,
                    "from": step.from,
                    "to": step.to,
                    "reason": text(&step.detail),
                })
            })
        });
        units.collect::<Value>()
    };
    json!({
        "steps": steps.clone().map(whole).collect::<Value>(),
        "moved": at(Stage::Moved),
        "stopped": at(Stage::Stopped),
        "failed": at(Stage::Failed),
    })
}

pub(crate) fn operation_json(id: OperationId, operation: &Operation, steps: &Steps) -> Value {
    let mut value = steps_json(steps.values());
    value["id"] = id.0.into();
    value["request"] = operation.request.to_string().into();
    value["state"] = state(operation).into();
    value["created"] = time(operation.created).into();
    value["problems"] =
        operation.outcome.iter().flat_map(|outcome| outcome.problems.clone()).collect();
    value
}

pub(crate) fn with_effects(mut value: Value, effects: &Effects) -> Value {
    let list = |copies: &BTreeSet<Copy>| {
        copies.iter().map(|(unit, machine)| json!({"unit": unit, "machine": machine})).collect()
    };
    value["added"] = list(&effects.added);
    value["removed"] = list(&effects.removed);
    value
}
