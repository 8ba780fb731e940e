//! What `--json` prints of the API's messages. Keys are always present, with null for no value.

use fleet_proto::v1::{Event, ExplainResponse, Machine, MachineRef, Unit, UnitState};
use serde_json::{Value, json};

use super::format::{self, non_empty};
use super::write::say;

/// Prints a document, indented.
pub(crate) fn print(value: &Value) {
    say!("{value:#}");
}

/// Prints an array with a value for each item.
pub(crate) fn print_list<T>(items: &[T], to_json: impl Fn(&T) -> Value) {
    print(&items.iter().map(to_json).collect());
}

fn machine_ref(machine: &MachineRef) -> Value {
    json!({"id": machine.id, "ip": non_empty(&machine.ip)})
}

/// A machine, as `list-machines` gives it.
pub(crate) fn machine(machine: &Machine) -> Value {
    json!({
        "id": machine.id,
        "ip": non_empty(&machine.ip),
        "metadata": machine.metadata,
        "hostname": machine.hostname,
        "state": format::availability(machine.availability()),
        "resources": machine.resources,
        "reserved": machine.reserved,
        "podman": non_empty(&machine.podman),
    })
}

/// A stored unit without its text, as `list-unit-files` gives it.
pub(crate) fn unit(unit: &Unit) -> Value {
    json!({
        "name": unit.name,
        "hash": unit.hash,
        "desiredState": format::state(unit.desired_state()),
        "currentState": non_empty(format::state(unit.current_state())),
        "machine": unit.machine.as_ref().map(machine_ref),
        "global": unit.global,
        "description": non_empty(&unit.description),
        "stack": non_empty(&unit.stack),
        "ignored": unit.ignored,
    })
}

/// What one machine reports of one unit, as `list-units` gives it.
pub(crate) fn unit_state(state: &UnitState) -> Value {
    json!({
        "name": state.name,
        "machine": state.machine.as_ref().map(machine_ref),
        "hash": non_empty(&state.hash),
        "load": state.load,
        "active": state.active,
        "sub": state.sub,
        "ready": state.ready,
        "detail": non_empty(&state.detail),
    })
}

/// The answer of `explain`.
pub(crate) fn explanation(explanation: &ExplainResponse) -> Value {
    let machines = explanation.machines.iter().map(|verdict| {
        json!({
            "machine": verdict.machine.as_ref().map(machine_ref),
            "obstacle": non_empty(&verdict.obstacle),
            "report": non_empty(&verdict.report),
        })
    });
    json!({
        "unit": explanation.unit.as_ref().map(unit),
        "reason": explanation.reason,
        "machines": machines.collect::<Value>(),
    })
}

/// An event, as `events` gives it.
pub(crate) fn event(event: &Event) -> Value {
    json!({
        "time": format::time(event.time),
        "actor": event.actor,
        "unit": non_empty(&event.unit),
        "machine": non_empty(&event.machine),
        "text": event.text,
    })
}
