//! The cluster's feature level, which keeps new unit text readable by every control host.
//!
//! `levels` holds the rule, as pure functions. `gate` applies it to records, and every path that
//! stores new unit text goes through that.

mod gate;
mod levels;

pub(crate) use gate::{FeatureGate, check_revisions, host_levels};
pub(crate) use levels::{FeatureNotAllowed, HostLevels};
