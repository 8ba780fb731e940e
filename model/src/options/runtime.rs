//! The options that say how a unit runs on its machine. Only the agent acts on them.

use super::health::HealthCheck;

/// What the agent does for a unit besides handing it to systemd, with specifiers expanded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuntimeOptions {
    /// `HealthCheck=` lists the probes that must all pass before the unit is ready.
    pub health_checks: Vec<HealthCheck>,
}
