//! The combinations of `[X-Fleet]` options that cannot be honoured together.

use super::glob::Glob;
use super::placement::{OnMachineLoss, PlacementOptions};
use super::table::Key;
use crate::problem::Problem;

/// Two options that do not go together.
pub(super) struct Contradiction {
    /// The option whose line the problem is reported at.
    pub blamed: Key,
    pub problem: Problem,
}

impl Contradiction {
    fn new(blamed: Key, message: impl Into<String>, help: &str) -> Self {
        Self { blamed, problem: Problem::error(message, help) }
    }
}

/// Every contradiction among a unit's options.
pub(super) fn find(options: &PlacementOptions) -> Vec<Contradiction> {
    let mut found = Vec::new();
    if options.global {
        found.extend(options_that_no_global_has(options));
    }
    if options.overlap == Some(true) && options.on_loss == OnMachineLoss::Fence {
        found.push(Contradiction::new(
            Key::Overlap,
            "Overlap=true contradicts OnMachineLoss=fence",
            "remove one; a fenced unit never has two copies",
        ));
    }
    if options.yields && !options.global {
        found.push(Contradiction::new(
            Key::Yield,
            "Yield cannot be used without Global",
            "add Global=true or remove Yield=",
        ));
    }
    found.extend(peers_excluded_by(options, Key::Conflicts, &options.conflicts));
    found.extend(peers_excluded_by(options, Key::Replaces, &options.replaces));
    found
}

/// A global is never placed or moved, so the options about that make no sense for it.
fn options_that_no_global_has(options: &PlacementOptions) -> Vec<Contradiction> {
    let usage = [
        (Key::MachineId, options.machine_id.is_some()),
        (Key::MachineOf, !options.machine_of.is_empty()),
        (Key::Replaces, !options.replaces.is_empty()),
        (Key::OnMachineLoss, options.on_loss != OnMachineLoss::Reschedule),
        (Key::Spread, !options.spread.is_empty()),
        (Key::Overlap, options.overlap.is_some()),
    ];
    let mut found = Vec::new();
    for (key, is_used) in usage {
        if is_used {
            let message = format!("Global cannot be used with {}", key.name());
            let help = "remove one of the two; MachineMetadata= chooses a global's machines";
            found.push(Contradiction::new(key, message, help));
        }
    }
    found
}

/// The `MachineOf=` targets that the patterns of the option `key` would keep off the machine.
fn peers_excluded_by(
    options: &PlacementOptions,
    key: Key,
    patterns: &[Glob],
) -> Vec<Contradiction> {
    let mut found = Vec::new();
    for target in &options.machine_of {
        if let Some(pattern) = patterns.iter().find(|pattern| pattern.matches(target)) {
            let message = format!("MachineOf={target} contradicts {}={pattern}", key.name());
            let help = "remove one, or narrow the pattern";
            found.push(Contradiction::new(Key::MachineOf, message, help));
        }
    }
    found
}
