//! Keeps the metrics of each stack's latest rollout.

use std::collections::BTreeMap;

use fleet_model::stack::{Rollout, StackName};
use fleet_registry::Records;
use fleet_registry::metrics::{METRICS, label};

const PROGRESS_WORDS: [&str; 3] = ["done", "in_flight", "waiting"];

/// What the metrics say of each stack. They are changed in place, so that a scrape misses none.
#[derive(Default)]
pub(super) struct RolloutMetrics(BTreeMap<StackName, Sample>);

#[derive(PartialEq)]
struct Sample {
    state: &'static str,
    revision: u32,
    /// They are in the order of [`PROGRESS_WORDS`].
    instances: [u32; 3],
}

impl Sample {
    fn of(rollout: &Rollout) -> Self {
        let in_flight: u32 = rollout.progress.iter().map(|zone| zone.in_flight).sum();
        let waiting = rollout.total().saturating_sub(rollout.done() + in_flight);
        Self {
            state: rollout.detailed_status(),
            revision: rollout.revision.0,
            instances: [rollout.done(), in_flight, waiting],
        }
    }

    fn set(&self, name: &StackName) {
        let stack = || label("stack", name);
        METRICS.rollout_state.get_or_create(&[stack(), label("state", self.state)]).set(1);
        METRICS.rollout_revision.get_or_create(&[stack()]).set(self.revision.into());
        for (word, count) in PROGRESS_WORDS.into_iter().zip(self.instances) {
            let labels = [stack(), label("progress", word)];
            METRICS.rollout_instances.get_or_create(&labels).set(count.into());
        }
    }

    fn remove(&self, name: &StackName) {
        let stack = || label("stack", name);
        METRICS.rollout_state.remove(&[stack(), label("state", self.state)]);
        METRICS.rollout_revision.remove(&[stack()]);
        for word in PROGRESS_WORDS {
            METRICS.rollout_instances.remove(&[stack(), label("progress", word)]);
        }
    }
}

impl RolloutMetrics {
    pub fn update(&mut self, records: &Records) {
        let mut earlier = std::mem::take(&mut self.0);
        for (name, stack) in records.stacks() {
            let sample = Sample::of(&stack.rollout);
            let before = earlier.remove(name);
            if before.as_ref() != Some(&sample) {
                sample.set(name);
            }
            if let Some(before) = before.filter(|before| before.state != sample.state) {
                METRICS.rollout_state.remove(&[label("stack", name), label("state", before.state)]);
            }
            self.0.insert(name.clone(), sample);
        }
        for (name, deleted) in earlier {
            deleted.remove(&name);
        }
    }
}

impl Drop for RolloutMetrics {
    fn drop(&mut self) {
        for (name, sample) in &self.0 {
            sample.remove(name);
        }
    }
}
