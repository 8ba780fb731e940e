//! The checks that new unit text must pass, so that no constraint is lost in silence.
//!
//! Stored text is not held to them. What only systemd would object to is in
//! [`systemd`](crate::systemd).

pub(crate) mod checker;
pub(crate) mod limits;
mod lost_options;
pub(crate) mod requirements;
