//! Rollouts in words, as they stand and as they go.

use std::collections::BTreeMap;

use fleet_model::stack::{
    Catalog, InFlight, Purpose, Rollout, Stack, StackName, Stacks, State, UpdatePhase, ZoneProgress,
};
use serde_json::{Value, json};

use super::json::text;
use super::table::align;
use super::terminal::Spinner;
use super::{complain, print, say, time};

pub(crate) struct Entry {
    pub name: StackName,
    pub stack: Stack,
    pub is_behind: bool,
}

impl Entry {
    pub fn of(stacks: &Stacks, name: &StackName) -> Option<Self> {
        let stack = stacks.get(name)?.clone();
        let parent = stack.parent.as_ref().and_then(|parent| stacks.get(parent));
        Some(Self {
            name: name.clone(),
            is_behind: parent.is_some_and(|parent| stack.is_behind(parent)),
            stack,
        })
    }

    pub fn detail(&self) -> String {
        let Stack { rollout, trouble, .. } = &self.stack;
        let causes = trouble
            .iter()
            .chain(&rollout.problems)
            .chain(&rollout.warnings)
            .chain(&rollout.obstacle)
            .map(String::as_str);
        self.is_behind
            .then_some("behind its parent")
            .into_iter()
            .chain(causes)
            .collect::<Vec<_>>()
            .join("; ")
    }

    pub fn json(&self) -> Value {
        let Stack { parent, current, vars, trouble, rollout, .. } = &self.stack;
        json!({
            "name": self.name.as_str(),
            "parent": parent.as_ref().map(StackName::as_str),
            "current": current.map(|id| id.0),
            "vars": vars,
            "behind": self.is_behind,
            "trouble": trouble,
            "rollout": rollout_json(rollout),
        })
    }

    pub fn show(&self, kin: &Stacks) {
        let (name, rollout) = (&self.name, &self.stack.rollout);
        say!(
            "{} ({}, {}) is {}",
            title(name, rollout),
            rollout.purpose,
            time(rollout.created),
            rollout.status()
        );
        self.stack
            .current
            .filter(|id| *id != rollout.revision)
            .inspect(|id| say!("The last to be done in full is revision {id}"));
        text(&self.detail()).inspect(|detail| say!("Detail: {detail}"));
        rollout
            .in_flight
            .iter()
            .for_each(|(slot, flight)| say!("{} {slot}", phase(flight, rollout).0));
        advice(name, rollout).inspect(|advice| say!("{advice}"));
        if !rollout.progress.is_empty() {
            let rows = rollout.progress.iter().map(
                |ZoneProgress { group, zone, done, in_flight, total }| {
                    vec![
                        group.clone(),
                        text(zone).unwrap_or("-").into(),
                        format!("{done}/{total}"),
                        in_flight.to_string(),
                    ]
                },
            );
            let header =
                ["GROUP", "ZONE", if rollout.back { "PUT-BACK" } else { "DONE" }, "IN-FLIGHT"]
                    .map(String::from)
                    .to_vec();
            say!("");
            print(align(&[header].into_iter().chain(rows).collect::<Vec<_>>()));
        }
        let children = kin
            .keys()
            .filter_map(|child| Entry::of(kin, child))
            .filter(|child| child.stack.parent.as_ref() == Some(name));
        for child in children {
            let detail =
                text(&child.detail()).map(|detail| format!(": {detail}")).unwrap_or_default();
            say!("Child {} is {}{detail}", child.name, child.stack.rollout.status());
        }
    }
}

pub(crate) fn title(name: &StackName, rollout: &Rollout) -> String {
    match rollout.purpose {
        Purpose::Delete => format!("Deletion of {name}"),
        _ => format!("Revision {} of {name}", rollout.revision),
    }
}

/// Its state, and what the operator can do about it.
pub(crate) fn standing(name: &StackName, rollout: &Rollout) -> String {
    let advice = advice(name, rollout).map(|advice| format!(". {advice}")).unwrap_or_default();
    format!("{} is {}{advice}", title(name, rollout), rollout.status().replace('-', " "))
}

/// Of the groups that it has reached.
pub(crate) fn progress(rollout: &Rollout) -> String {
    let sum = |count: fn(&ZoneProgress) -> u32| rollout.progress.iter().map(count).sum::<u32>();
    format!("{}/{}", sum(|tally| tally.done), sum(|tally| tally.total))
}

pub(crate) fn rollout_json(rollout: &Rollout) -> Value {
    let zones =
        rollout.progress.iter().map(|ZoneProgress { group, zone, done, in_flight, total }| {
            json!({
                "group": group,
                "zone": text(zone),
                "done": done,
                "inFlight": in_flight,
                "total": total,
            })
        });
    let in_flight = rollout.in_flight.iter().map(|(slot, flight)| {
        json!({"unit": slot.unit, "machine": slot.machine, "stage": phase(flight, rollout).1})
    });
    json!({
        "revision": rollout.revision.0,
        "purpose": rollout.purpose.to_string(),
        "created": time(rollout.created),
        "state": rollout.status(),
        "back": rollout.back,
        "zones": zones.collect::<Value>(),
        "inFlight": in_flight.collect::<Value>(),
        "waitingFor": rollout.obstacle,
        "problems": rollout.problems,
        "warnings": rollout.warnings,
    })
}

pub(crate) fn no_rollout_json() -> Value {
    json!({
        "revision": null, "purpose": null, "created": null, "state": "unchanged", "back": false,
        "zones": [], "inFlight": [], "waitingFor": null, "problems": [], "warnings": [],
    })
}

/// To begin a sentence with, and for JSON.
fn phase(flight: &InFlight, rollout: &Rollout) -> (&'static str, &'static str) {
    match flight.phase {
        UpdatePhase::Removing => ("Removing", "removing"),
        UpdatePhase::Updating if rollout.back => ("Putting back", "updating"),
        UpdatePhase::Updating if rollout.restarts() => ("Restarting", "updating"),
        UpdatePhase::Updating if !flight.was_up => ("Starting", "updating"),
        UpdatePhase::Updating => ("Updating", "updating"),
        UpdatePhase::Canary => ("Trying canary", "canary"),
        UpdatePhase::Proven => ("Passed canary", "passed"),
    }
}

fn advice(name: &StackName, rollout: &Rollout) -> Option<String> {
    let forward = match rollout.state {
        State::Rolling if rollout.awaits_promotion() => "promote",
        State::Paused | State::Stalled => "resume",
        _ => return None,
    };
    let back = if rollout.back {
        String::new()
    } else {
        format!(", or back with `fleetctl rollout undo {name}`")
    };
    Some(format!("Go on with `fleetctl rollout {forward} {name}`{back}"))
}

fn place(ZoneProgress { group, zone, .. }: &ZoneProgress) -> String {
    if zone.is_empty() { group.clone() } else { format!("{group} in {zone}") }
}

/// Tells what has changed from one listing to the next.
pub(crate) struct Narrator<'a> {
    name: &'a StackName,
    begun: &'a Rollout,
    /// Standard output is kept for JSON.
    is_aside: bool,
    told: Option<BTreeMap<StackName, Rollout>>,
    /// What is being waited for, and whether that has been told.
    obstacle: Option<(String, bool)>,
    pub spinner: Spinner,
}

impl<'a> Narrator<'a> {
    pub fn new(name: &'a StackName, begun: &'a Rollout, is_aside: bool) -> Self {
        Self { name, begun, is_aside, told: None, obstacle: None, spinner: Spinner::with_board() }
    }

    pub fn tell(&mut self, kin: &Stacks) {
        let ours = kin
            .get(self.name)
            .and_then(|stack| stack.rollouts().find(|rollout| rollout.nonce == self.begun.nonce));
        let descendants = Catalog::descendants(kin, self.name);
        let ours = ours.map(|rollout| (self.name, rollout));
        let latest: Vec<_> = ours
            .into_iter()
            .chain(descendants.map(|(name, stack)| (name, &stack.rollout)))
            .collect();
        let mut told = self.told.take().unwrap_or_else(|| {
            let over = latest
                .iter()
                .filter(|(name, rollout)| *name != self.name && !rollout.state.is_live());
            let known = (self.name.clone(), self.begun.clone());
            over.map(|(name, rollout)| ((*name).clone(), (*rollout).clone()))
                .chain([known])
                .collect()
        });
        let mut gone: Vec<_> =
            told.keys().filter(|name| !kin.contains_key(name)).cloned().collect();
        told.retain(|name, _| kin.contains_key(name));
        gone.sort_by_key(|name| name == self.name);
        gone.iter().for_each(|name| self.say(format!("Stack {name} is deleted")));
        for &(name, rollout) in &latest {
            let before = told
                .insert(name.clone(), rollout.clone())
                .filter(|before| before.nonce == rollout.nonce);
            if before.is_none() {
                self.say(format!("{} has begun", title(name, rollout)));
            }
            self.compare(name, &before.unwrap_or_else(|| unbegun(rollout)), rollout);
        }
        self.told = Some(told);
        let live = latest.iter().rev().find(|(_, rollout)| rollout.state.is_live());
        let obstacle = live.and_then(|(_, rollout)| rollout.obstacle.as_ref());
        if obstacle != self.obstacle.as_ref().map(|(known, _)| known) {
            self.obstacle = obstacle.map(|obstacle| (obstacle.clone(), false));
        }
        self.spinner.set_board(live.map(|(_, rollout)| board(rollout)).unwrap_or_default());
        self.spinner.show(live.map_or("waiting for the leader".into(), |(name, rollout)| {
            format!("{name}: {}", awaited(rollout))
        }));
    }

    pub fn has_obstacle(&self) -> bool {
        self.obstacle.as_ref().is_some_and(|(_, is_told)| !is_told)
    }

    pub fn tell_obstacle(&mut self) {
        if let Some((obstacle, is_told)) = &mut self.obstacle {
            complain!("  Waiting, as {obstacle}");
            *is_told = true;
        }
    }

    fn say(&self, line: String) {
        if self.is_aside { complain!("{line}") } else { say!("{line}") }
    }

    fn compare(&self, name: &StackName, before: &Rollout, now: &Rollout) {
        let title = title(name, now);
        let indent = if name == self.name { "  ".into() } else { format!("  {name}: ") };
        now.problems
            .iter()
            .skip(before.problems.len())
            .for_each(|problem| complain!("Error: {problem}"));
        for warning in now.warnings.iter().skip(before.warnings.len()) {
            complain!("WARNING: {warning}");
        }
        if now.back && !before.back {
            self.say(format!("{title} is rolling back"));
        }
        let told: Vec<_> = finished_zones(before).filter(|_| now.back == before.back).collect();
        for tally in finished_zones(now).filter(|tally| !told.contains(tally)) {
            self.say(format!(
                "{indent}{}: {} of {} {}",
                place(tally),
                tally.done,
                tally.total,
                if now.back { "put back" } else { "done" }
            ));
        }
        for (slot, flight) in &now.in_flight {
            if now.attempt != before.attempt
                || before.in_flight.get(slot).is_none_or(|earlier| earlier.phase != flight.phase)
            {
                let zone = text(&flight.zone).map(|zone| format!(" in {zone}")).unwrap_or_default();
                self.say(format!("{indent}{} {slot}{zone}", phase(flight, now).0));
            }
        }
        let is_news = (now.status(), now.state) != (before.status(), before.state);
        if is_news && (now.state != State::Rolling || now.awaits_promotion()) {
            self.say(standing(name, now));
        }
    }
}

/// A new instance has no zone until it is placed, and may yet join any.
fn finished_zones(Rollout { progress, .. }: &Rollout) -> impl Iterator<Item = &ZoneProgress> {
    progress.iter().filter(|tally| {
        let mut rivals = progress.iter().filter(|other| {
            other.group == tally.group && (other.zone == tally.zone || other.zone.is_empty())
        });
        rivals.all(|other| other.done == other.total)
    })
}

pub(crate) fn unbegun(rollout: &Rollout) -> Rollout {
    Rollout::new(rollout.revision, rollout.purpose, rollout.nonce, rollout.created)
}

fn awaited(rollout: &Rollout) -> String {
    let flight = rollout.in_flight.iter().find(|(_, flight)| flight.phase != UpdatePhase::Proven);
    match (&rollout.obstacle, flight) {
        (Some(obstacle), _) => obstacle.clone(),
        (None, Some((slot, flight))) if flight.seen.is_some() => {
            format!("watching {slot} for min_healthy")
        }
        (None, Some((slot, _))) => format!("waiting for {slot}"),
        (None, None) if rollout.state == State::Paused => "paused".into(),
        (None, None) => "waiting for the leader".into(),
    }
}

/// A bar for each zone of the latest groups.
fn board(rollout: &Rollout) -> String {
    const LINES: usize = 12;
    const WIDTH: u32 = 20;
    let shown = &rollout.progress[rollout.progress.len().saturating_sub(LINES)..];
    let widest = shown.iter().map(|tally| place(tally).len()).max().unwrap_or_default();
    let lines = shown.iter().map(|tally @ ZoneProgress { done, in_flight, total, .. }| {
        let [full, begun] = [*done, done + in_flight]
            .map(|count| (count * WIDTH).div_ceil((*total).max(1)) as usize);
        let bar = "#".repeat(full) + &">".repeat(begun - full);
        format!(
            "  {:<widest$} [{bar:.<width$}] {done}/{total}\n",
            place(tally),
            width = WIDTH as usize
        )
    });
    lines.collect()
}
