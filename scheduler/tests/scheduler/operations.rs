//! Requests for drains, moves and rebalances, written as their `fleetctl` commands are.

use std::collections::BTreeSet;

use fleet_model::{Destination, Request};

use crate::world::{id, name};

/// Reads a request such as `drain --force m1`, `move a b --to az=x` or `rebalance --max-moves 2`.
pub fn parse_request(command: &str) -> Request {
    let mut words = command.split_whitespace();
    let mut request = match words.next() {
        Some("drain") => Request::Drain { machines: BTreeSet::new(), force: false },
        Some("move") => Request::Move {
            units: BTreeSet::new(),
            to: Destination::Elsewhere,
            exclude: BTreeSet::new(),
            leave_data: false,
        },
        Some("rebalance") => {
            Request::Rebalance { max_moves: None, fenced: false, cpu_weight: None }
        }
        _ => panic!("`{command}` is not a request"),
    };
    while let Some(word) = words.next() {
        let mut value = || words.next().unwrap_or_else(|| panic!("{word} needs a value"));
        let is_flag = word.starts_with("--");
        match (&mut request, word) {
            (Request::Drain { force, .. }, "--force") => *force = true,
            (Request::Drain { machines, .. }, machine) if !is_flag => {
                machines.insert(id(machine));
            }
            (Request::Move { to, .. }, "--to") => *to = parse_destination(value()),
            (Request::Move { exclude, .. }, "--exclude") => {
                exclude.insert(id(value()));
            }
            (Request::Move { leave_data, .. }, "--leave-data") => *leave_data = true,
            (Request::Move { units, .. }, unit) if !is_flag => {
                units.insert(name(unit));
            }
            (Request::Rebalance { fenced, .. }, "--fenced") => *fenced = true,
            (Request::Rebalance { max_moves, .. }, "--max-moves") => {
                *max_moves = Some(value().parse().unwrap());
            }
            (Request::Rebalance { cpu_weight, .. }, "--cpu-weight") => {
                *cpu_weight = Some(value().parse().unwrap());
            }
            _ => panic!("`{command}` does not take {word}"),
        }
    }
    request
}

fn parse_destination(to: &str) -> Destination {
    match to.split_once('=') {
        Some((key, value)) => Destination::Metadata { key: key.into(), value: value.into() },
        None => Destination::Machine(id(to)),
    }
}
