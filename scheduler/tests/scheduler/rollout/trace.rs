//! Describes, second by second, what the rollouts and the machines do.

use std::collections::BTreeMap;

use fleet_model::stack::{InstanceId, Rollout, StackName, UpdatePhase};

use super::agents::EventKind;
use super::simulation::Simulation;
use crate::world::short;

/// The simulated agents report no state of systemd's, so this part of a message is left out.
pub const EMPTY_SYSTEMD_STATE: &str = " (systemd: /)";

/// Remembers each stack's rollout, in order to tell what has changed.
#[derive(Default)]
pub struct Tracer {
    rollouts: BTreeMap<StackName, Rollout>,
}

impl Tracer {
    /// Returns a line for each thing that has happened since the last call.
    pub fn news(&mut self, simulation: &mut Simulation) -> Vec<String> {
        let stacks = &simulation.catalog.stacks;
        let mut lines = Vec::new();
        for (name, stack) in stacks {
            let old = self.rollouts.get(name).filter(|old| old.revision == stack.rollout.revision);
            for change in describe_changes(old, &stack.rollout) {
                lines.push(format!("{name}: {}", change.replace(EMPTY_SYSTEMD_STATE, "")));
            }
        }
        for name in self.rollouts.keys().filter(|name| !stacks.contains_key(*name)) {
            lines.push(format!("{name}: deleted"));
        }
        self.rollouts =
            stacks.iter().map(|(name, stack)| (name.clone(), stack.rollout.clone())).collect();

        for event in simulation.agents.events.drain(..) {
            let unit = short(&event.unit);
            lines.push(match event.kind {
                EventKind::Started(version) => format!("{} starts {unit} {version}", event.machine),
                EventKind::Removed => format!("{} removes {unit}", event.machine),
            });
        }
        lines
    }
}

/// `old` is the same rollout as it was a moment ago, or `None` if it has just begun.
fn describe_changes(old: Option<&Rollout>, new: &Rollout) -> Vec<String> {
    let Some(old) = old else {
        return vec![format!("revision {} begins ({})", new.revision, new.purpose)];
    };
    let mut lines = Vec::new();
    for (id, update) in &new.in_flight {
        let old_phase = old.in_flight.get(id).map(|update| update.phase);
        if old_phase != Some(update.phase) {
            lines.push(describe_phase(id, update.phase));
        }
    }
    for problem in new.problems.iter().skip(old.problems.len()) {
        lines.push(format!("problem: {problem}"));
    }
    for warning in new.warnings.iter().skip(old.warnings.len()) {
        lines.push(format!("warning: {warning}"));
    }
    if new.status() != old.status() {
        lines.push(new.status().to_owned());
    }
    lines
}

fn describe_phase(id: &InstanceId, phase: UpdatePhase) -> String {
    let instance = short_instance(id);
    match phase {
        UpdatePhase::Canary => format!("canary {instance}"),
        UpdatePhase::Proven => format!("canary {instance} has passed"),
        UpdatePhase::Updating => format!("update {instance}"),
        UpdatePhase::Removing => format!("remove {instance}"),
    }
}

/// The instance's name without its suffix, as in `web@1` or `log on m1`.
pub fn short_instance(id: &InstanceId) -> String {
    id.to_string().replace(".service", "")
}
