//! Stacks and their rollouts as they stand, in words and as JSON.

use fleet_client::decode::StackStatus;
use fleet_model::stack::{
    InFlight, Purpose, Rollout, StackName, Stacks, State, UpdatePhase, ZoneProgress,
};
use serde_json::{Value, json};

use super::format::{self, non_empty};
use super::safe_text::SafeText;
use super::table;
use super::write::{print, say};

/// The stack and its latest rollout.
pub(crate) fn status_json(status: &StackStatus) -> Value {
    let stack = &status.stack;
    json!({
        "name": status.name.as_str(),
        "parent": stack.parent.as_ref().map(StackName::as_str),
        "current": stack.current.map(|id| id.0),
        "vars": stack.vars,
        "behind": status.is_behind,
        "trouble": stack.follow_error,
        "rollout": rollout_json(&stack.rollout),
    })
}

/// Prints the latest rollout in full, and a line for each child among `related`.
pub(crate) fn print_status(status: &StackStatus, related: &Stacks) {
    let name = &status.name;
    let rollout = &status.stack.rollout;
    let created = format::time(rollout.created);
    say!("{} ({}, {created}) is {}", title(name, rollout), rollout.purpose, rollout.status());
    for (label, text) in [("Commit", &rollout.note.commit), ("Message", &rollout.note.message)] {
        if !text.is_empty() {
            say!("{label}: {text}");
        }
    }
    if let Some(current) = status.stack.current
        && current != rollout.revision
    {
        say!("The last to be done in full is revision {current}");
    }
    if let Some(detail) = non_empty(&status.detail()) {
        say!("Detail: {detail}");
    }
    for (instance, update) in &rollout.in_flight {
        say!("{} {instance}", activity(update, rollout));
    }
    if let Some(advice) = advice(name, rollout) {
        say!("{advice}");
    }
    if !rollout.progress.is_empty() {
        say!("");
        print(zones_table(rollout));
    }
    for child in StackStatus::all(related).filter(|other| other.stack.parent.as_ref() == Some(name))
    {
        let state = child.stack.rollout.status();
        match non_empty(&child.detail()) {
            Some(detail) => say!("Child {} is {state}: {detail}", child.name),
            None => say!("Child {} is {state}", child.name),
        }
    }
}

fn zones_table(rollout: &Rollout) -> SafeText {
    let done = if rollout.back { "PUT-BACK" } else { "DONE" };
    let rows = rollout.progress.iter().map(|zone| {
        vec![
            zone.group.clone(),
            format::or_dash(&zone.zone),
            format!("{}/{}", zone.done, zone.total),
            zone.in_flight.to_string(),
        ]
    });
    table::with_header(&["GROUP", "ZONE", done, "IN-FLIGHT"], rows)
}

/// What to call a rollout at the start of a sentence.
pub(crate) fn title(name: &StackName, rollout: &Rollout) -> String {
    match rollout.purpose {
        Purpose::Delete => format!("Deletion of {name}"),
        _ => format!("Revision {} of {name}", rollout.revision),
    }
}

/// A rollout's state, and what the operator can do about it.
pub(crate) fn state_sentence(name: &StackName, rollout: &Rollout) -> String {
    let state = format!("{} is {}", title(name, rollout), rollout.status().replace('-', " "));
    match advice(name, rollout) {
        Some(advice) => format!("{state}. {advice}"),
        None => state,
    }
}

/// How many instances are done, as in `2/5`. Only the groups that it has reached are counted.
pub(crate) fn progress(rollout: &Rollout) -> String {
    format!("{}/{}", rollout.done(), rollout.total())
}

/// What is being done to an instance, to begin a sentence with.
pub(super) fn activity(update: &InFlight, rollout: &Rollout) -> &'static str {
    match update.phase {
        UpdatePhase::Removing => "Removing",
        UpdatePhase::Updating if rollout.back => "Putting back",
        UpdatePhase::Updating if rollout.restarts() => "Restarting",
        UpdatePhase::Updating if !update.was_up => "Starting",
        UpdatePhase::Updating => "Updating",
        UpdatePhase::Canary => "Trying canary",
        UpdatePhase::Proven => "Passed canary",
    }
}

/// The commands that would set a rollout going, if it waits for an operator.
fn advice(name: &StackName, rollout: &Rollout) -> Option<String> {
    let command = match rollout.state {
        State::Rolling if rollout.awaits_promotion() => "promote",
        State::Paused | State::Stalled => "resume",
        _ => return None,
    };
    let forward = format!("Go on with `fleetctl rollout {command} {name}`");
    if rollout.back {
        return Some(forward);
    }
    Some(format!("{forward}, or back with `fleetctl rollout undo {name}`"))
}

/// A rollout as JSON.
pub(crate) fn rollout_json(rollout: &Rollout) -> Value {
    let in_flight = rollout.in_flight.iter().map(|(instance, update)| {
        let stage = match update.phase {
            UpdatePhase::Removing => "removing",
            UpdatePhase::Updating => "updating",
            UpdatePhase::Canary => "canary",
            UpdatePhase::Proven => "passed",
        };
        json!({"unit": instance.unit, "machine": instance.machine, "stage": stage})
    });
    json!({
        "revision": rollout.revision.0,
        "purpose": rollout.purpose.to_string(),
        "created": format::time(rollout.created),
        "author": non_empty(&rollout.note.author),
        "commit": non_empty(&rollout.note.commit),
        "message": non_empty(&rollout.note.message),
        "state": rollout.status(),
        "back": rollout.back,
        "zones": rollout.progress.iter().map(zone_json).collect::<Value>(),
        "inFlight": in_flight.collect::<Value>(),
        "waitingFor": rollout.obstacle,
        "problems": rollout.problems,
        "warnings": rollout.warnings,
    })
}

/// The keys of [`rollout_json`], for a command that found nothing to do.
pub(crate) fn no_rollout_json() -> Value {
    json!({
        "revision": null,
        "purpose": null,
        "created": null,
        "author": null,
        "commit": null,
        "message": null,
        "state": "unchanged",
        "back": false,
        "zones": [],
        "inFlight": [],
        "waitingFor": null,
        "problems": [],
        "warnings": [],
    })
}

fn zone_json(zone: &ZoneProgress) -> Value {
    json!({
        "group": zone.group,
        "zone": non_empty(&zone.zone),
        "done": zone.done,
        "inFlight": zone.in_flight,
        "total": zone.total,
    })
}
