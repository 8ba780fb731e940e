//! Brings one machine's systemd to the state that the registry asks for.
//!
//! `diff` and `report` decide, as pure functions of `desired` and `local`. The rest is I/O.

mod account;
mod crashes;
mod desired;
mod diff;
mod disk;
mod driver;
mod fence;
mod files;
mod health;
mod last_orders;
mod local;
pub mod manager;
mod observe;
mod orders;
mod ownership;
mod report;
mod run;
mod sockets;
mod store;
mod systemd;
mod timers;
mod watchdog;

#[cfg(test)]
mod tests;

pub use disk::DiskError;
pub use fence::guard;
pub use run::{Agent, Departure, Exit, Settings};
pub use systemd::Systemd;
