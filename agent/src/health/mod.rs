//! Probing the health checks of active units. The diff decides what a failure leads to.

mod account;
mod check;
mod probes;

pub(crate) use probes::Probes;
