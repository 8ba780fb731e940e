//! How much an uneven use of each resource matters to a score.

use std::num::NonZeroU32;

use fleet_model::Resource;

/// By default all resources matter alike.
#[derive(Clone, Copy)]
pub(super) struct Weights {
    cpu: f64,
}

impl Default for Weights {
    fn default() -> Self {
        Self { cpu: 1.0 }
    }
}

impl Weights {
    pub fn for_cpu(weight: NonZeroU32) -> Self {
        Self { cpu: weight.get().into() }
    }

    /// The factor for a squared distance from the resource's mean utilization. It is never above 1, so
    /// that no weight can make a score overflow.
    pub fn squared(self, resource: &Resource) -> f64 {
        if *resource == Resource::Cpu { 1.0 } else { self.cpu.powi(-2) }
    }
}
