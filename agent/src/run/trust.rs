//! Judging whether assignments come from the registry that the machine knows. This is pure.
//!
//! To follow another cluster's assignments, or an older copy of this cluster's, would stop units
//! that should run and start units that have moved.

use fleet_link::{ClusterId, Delivery, Progress};
use fleet_model::MachineCondition;

use crate::state::HostState;

/// Why the machine must not follow these assignments, if it must not. `cluster` is where its last
/// ones came from.
pub(super) fn objection(
    delivery: &Delivery,
    cluster: Option<&ClusterId>,
    progress: &Progress,
    host: &HostState,
) -> Option<MachineCondition> {
    let assignments = &delivery.assignments;
    // A machine that has followed no cluster yet has nothing to compare with, and so no objection.
    let followed = cluster?;
    if assignments.cluster != *followed {
        // An empty machine has nothing to lose, and may change clusters.
        return (!host.installed.is_empty()).then_some(MachineCondition::OtherCluster);
    }
    let is_rewound = progress.rewound || delivery.lost.as_ref() == Some(&progress.position);
    // An operator vouches for an older state with `restore` or `accept-rewind`.
    let is_vouched_for = assignments.position.is_vouched_for_since(&progress.position);
    (is_rewound && !is_vouched_for).then_some(MachineCondition::Rewound)
}

/// How far the machine has come after this delivery. One that it objects to moves it no further.
pub(super) fn next_progress(
    progress: &Progress,
    delivery: &Delivery,
    objection: Option<MachineCondition>,
) -> Progress {
    match objection {
        None => Progress { position: delivery.assignments.position.clone(), rewound: false },
        Some(MachineCondition::Rewound) => Progress { rewound: true, ..progress.clone() },
        Some(_) => progress.clone(),
    }
}
