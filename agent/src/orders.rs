//! Judging whether assignments come from the registry that the machine knows.

use fleet_link::{ClusterId, Delivery, Progress};
use fleet_model::MachineCondition;

/// Why a machine of that cluster must not follow these assignments.
pub(crate) fn objection(
    delivery: &Delivery,
    cluster: &ClusterId,
    progress: &Progress,
) -> Option<MachineCondition> {
    if delivery.assignments.cluster != *cluster {
        return Some(MachineCondition::OtherCluster);
    }
    let is_rewound = progress.rewound || delivery.lost.as_ref() == Some(&progress.position);
    (is_rewound && !delivery.assignments.position.is_vouched_for_since(&progress.position))
        .then_some(MachineCondition::Rewound)
}
