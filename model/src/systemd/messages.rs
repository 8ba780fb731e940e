//! The two things that systemd does with a fault: it refuses the unit, or ignores the line.

use std::fmt::Display;

use crate::problem::Problem;

/// The error for a unit that systemd would not load.
pub(super) fn refused(why: impl Display, help: impl Into<String>) -> Problem {
    Problem::error(format!("systemd would refuse this unit: {why}"), help)
}

/// The warning for something that systemd would skip.
pub(super) fn ignored(what: impl Display, help: impl Into<String>) -> Problem {
    Problem::warning(format!("systemd would ignore {what}"), help)
}
