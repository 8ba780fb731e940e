//! The commands that act on single units, as fleet's did.

mod dry_run;
mod inspect;
mod lifecycle;
mod wait;

pub(super) use inspect::{cat, explain};
pub(super) use lifecycle::{destroy, load, restart, start, stop, submit, unload};
pub(super) use wait::wait_until_destroyed;
