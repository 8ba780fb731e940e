//! Reading a scenario's machines and units for the checker, without the model's parser.
//!
//! It knows only as much syntax as scenarios use, and panics at anything else. So a new option cannot
//! appear in a scenario until someone has decided what the checker should make of it.

use crate::checker::{Comparison, MachineFacts, UnitFacts};
use crate::world::RESOURCE_KEYS;

/// The operators of `MachineMetadata=`. Each comes before any other that is a part of it.
const OPERATORS: [&str; 6] = ["!=", "<=", ">=", "<", ">", "="];

/// The facts of a machine with these `key=value` attributes.
pub fn machine_facts(attributes: &[&str]) -> MachineFacts {
    let mut machine = MachineFacts::default();
    for attribute in attributes {
        let (key, value) = attribute.split_once('=').unwrap();
        if RESOURCE_KEYS.contains(&key) {
            machine.resources.insert(key.into(), thousandths(value));
        } else {
            machine.metadata.insert(key.into(), value.into());
        }
    }
    machine
}

/// The facts of a unit with these lines in its `[X-Fleet]` section.
pub fn unit_facts(name: &str, options: &str) -> UnitFacts {
    let (prefix, instance) = name.split_once('@').unwrap_or((name, ""));
    let options = options.replace("%p", prefix).replace("%i", instance);
    let mut unit = UnitFacts::default();
    for line in options.lines().take_while(|line| !line.starts_with('[')) {
        let (option, values) = line.split_once('=').unwrap();
        for value in values.split_whitespace() {
            add_option(&mut unit, option, value);
        }
    }
    unit
}

fn add_option(unit: &mut UnitFacts, option: &str, value: &str) {
    match option {
        "Global" => unit.global = value == "true",
        "Yield" => unit.yields = value == "true",
        "MachineID" => unit.machine_id = Some(value.into()),
        "MachineMetadata" => add_metadata_term(unit, value),
        "MachineOf" => {
            unit.follows.insert(name_or_prefix(value));
        }
        "Conflicts" => {
            unit.conflicts.insert(name_or_prefix(value));
        }
        "Port" => unit.fixed_ports.extend(value.split_once('=').map(|(_, number)| number.into())),
        "Resources" => {
            let (resource, amount) = value.split_once('=').unwrap();
            unit.resources.insert(resource.into(), thousandths(amount));
        }
        "OnMachineLoss" => {
            unit.waits = value == "wait";
            unit.fenced = value == "fence";
        }
        // These decide among valid assignments, and make none invalid.
        "Overlap" | "Priority" | "Replaces" | "Spread" | "Stateful" | "Validate" => {}
        _ => panic!("the checker does not know {option}="),
    }
}

fn add_metadata_term(unit: &mut UnitFacts, term: &str) {
    let operator = OPERATORS.into_iter().find(|operator| term.contains(operator)).unwrap();
    let (key, value) = term.split_once(operator).unwrap();
    if operator == "=" {
        unit.metadata.entry(key.into()).or_default().insert(value.into());
    } else {
        unit.comparisons.push(Comparison { key: key.into(), operator, value: value.into() });
    }
}

fn name_or_prefix(pattern: &str) -> String {
    let is_simple = !pattern.trim_end_matches('*').contains(['*', '?', '[']);
    assert!(is_simple, "the checker knows no pattern like {pattern}");
    pattern.trim_end_matches(".service").into()
}

/// An amount such as `0.3`, `512M` or `8G`, in thousandths.
fn thousandths(amount: &str) -> u64 {
    let number = amount.trim_end_matches(['M', 'G']);
    let multiplier: u64 = match &amount[number.len()..] {
        "M" => 1 << 20,
        "G" => 1 << 30,
        _ => 1,
    };
    (number.parse::<f64>().unwrap() * 1000.0).round() as u64 * multiplier
}
