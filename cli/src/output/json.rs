//! What `--json` prints. Keys are always present, with null where there is no value.

use fleet_proto::v1::{Event, ExplainResponse, Machine, MachineRef, Unit, UnitState};
use serde_json::{Value, json};

use crate::output::{availability, say, state, time};

pub(crate) fn print(value: &Value) {
    say!("{value:#}");
}

pub(crate) fn text(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn place(machine: Option<&MachineRef>) -> Option<Value> {
    machine.map(|MachineRef { id, ip }| json!({"id": id, "ip": text(ip)}))
}

pub(crate) fn machine(machine: &Machine) -> Value {
    json!({
        "id": machine.id,
        "ip": text(&machine.ip),
        "metadata": machine.metadata,
        "hostname": machine.hostname,
        "state": availability(machine.availability()),
        "resources": machine.resources,
        "reserved": machine.reserved,
    })
}

pub(crate) fn unit(unit: &Unit) -> Value {
    json!({
        "name": unit.name,
        "hash": unit.hash,
        "desiredState": state(unit.desired_state()),
        "currentState": text(state(unit.current_state())),
        "machine": place(unit.machine.as_ref()),
        "global": unit.global,
        "description": text(&unit.description),
        "stack": text(&unit.stack),
        "ignored": unit.ignored,
    })
}

pub(crate) fn unit_state(state: &UnitState) -> Value {
    json!({
        "name": state.name,
        "machine": place(state.machine.as_ref()),
        "hash": text(&state.hash),
        "load": state.load,
        "active": state.active,
        "sub": state.sub,
        "ready": state.ready,
        "detail": text(&state.detail),
    })
}

pub(crate) fn explanation(explanation: &ExplainResponse) -> Value {
    let machines = explanation.machines.iter().map(|verdict| {
        let (obstacle, report) = (text(&verdict.obstacle), text(&verdict.report));
        json!({"machine": place(verdict.machine.as_ref()), "obstacle": obstacle, "report": report})
    });
    json!({
        "unit": explanation.unit.as_ref().map(unit),
        "reason": explanation.reason,
        "machines": machines.collect::<Value>(),
    })
}

pub(crate) fn event(event: &Event) -> Value {
    json!({
        "time": time(event.time),
        "actor": event.actor,
        "unit": text(&event.unit),
        "machine": text(&event.machine),
        "text": event.text,
    })
}
