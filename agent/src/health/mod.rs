//! Probing the health checks of active units. A check that fails is reported, and stops nothing.

mod account;
mod check;
mod probes;

pub(crate) use probes::Probes;
