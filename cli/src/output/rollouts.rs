//! Stacks and their rollouts as they stand, in words and as JSON.

use fleet_model::stack::{
    InFlight, Purpose, Rollout, Stack, StackName, Stacks, State, UpdatePhase, ZoneProgress,
};
use serde_json::{Value, json};

use super::format::{self, non_empty};
use super::safe_text::SafeText;
use super::table;
use super::write::{print, say};

/// A stack, with what can be told of it only beside its parent.
pub(crate) struct StackStatus {
    pub name: StackName,
    pub stack: Stack,
    /// Whether its parent has variables that it has not taken over.
    pub is_behind: bool,
}

impl StackStatus {
    /// The status of the named stack, if it is among `stacks`.
    pub fn of(stacks: &Stacks, name: &StackName) -> Option<Self> {
        let stack = stacks.get(name)?.clone();
        let parent = stack.parent.as_ref().and_then(|parent| stacks.get(parent));
        let is_behind = parent.is_some_and(|parent| stack.is_behind(parent));
        Some(Self { name: name.clone(), stack, is_behind })
    }

    /// The status of each stack, by name.
    pub fn all(stacks: &Stacks) -> impl Iterator<Item = Self> {
        stacks.keys().filter_map(|name| Self::of(stacks, name))
    }

    /// All that is wrong with it or holds it up, on one line. It is empty if nothing is.
    pub fn detail(&self) -> String {
        let rollout = &self.stack.rollout;
        let mut parts = Vec::new();
        if self.is_behind {
            parts.push("behind its parent");
        }
        parts.extend(self.stack.follow_error.as_deref());
        parts.extend(rollout.problems.iter().map(String::as_str));
        parts.extend(rollout.warnings.iter().map(String::as_str));
        parts.extend(rollout.obstacle.as_deref());
        parts.join("; ")
    }

    /// The stack and its latest rollout.
    pub fn json(&self) -> Value {
        let stack = &self.stack;
        json!({
            "name": self.name.as_str(),
            "parent": stack.parent.as_ref().map(StackName::as_str),
            "current": stack.current.map(|id| id.0),
            "vars": stack.vars,
            "behind": self.is_behind,
            "trouble": stack.follow_error,
            "rollout": rollout_json(&stack.rollout),
        })
    }

    /// Prints the latest rollout in full, and a line for each child among `related`.
    pub fn print(&self, related: &Stacks) {
        let name = &self.name;
        let rollout = &self.stack.rollout;
        let created = format::time(rollout.created);
        say!("{} ({}, {created}) is {}", title(name, rollout), rollout.purpose, rollout.status());
        if let Some(current) = self.stack.current
            && current != rollout.revision
        {
            say!("The last to be done in full is revision {current}");
        }
        if let Some(detail) = non_empty(&self.detail()) {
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
        for child in Self::all(related).filter(|other| other.stack.parent.as_ref() == Some(name)) {
            let state = child.stack.rollout.status();
            match non_empty(&child.detail()) {
                Some(detail) => say!("Child {} is {state}: {detail}", child.name),
                None => say!("Child {} is {state}", child.name),
            }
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
    let done: u32 = rollout.progress.iter().map(|zone| zone.done).sum();
    let total: u32 = rollout.progress.iter().map(|zone| zone.total).sum();
    format!("{done}/{total}")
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
