//! A unit as the cluster stores it.

use std::sync::Arc;

use super::intent::Intent;
use super::spec::UnitSpec;

/// What a unit is, and what has been asked of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unit {
    pub spec: Arc<UnitSpec>,
    pub intent: Intent,
}
