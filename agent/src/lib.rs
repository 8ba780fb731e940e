//! Brings one machine's systemd to the state that the registry asks for.
//!
//! `diff` and `report` decide, as pure functions of `desired` and `local`. The rest is I/O.

mod desired;
mod diff;
mod driver;
mod fence;
mod files;
mod health;
mod local;
pub mod manager;
mod observe;
mod orders;
mod report;
mod run;
mod store;
mod systemd;

#[cfg(test)]
mod tests;

pub use fence::guard;
pub use files::DiskError;
pub use run::{Agent, Departure, Exit, Settings};
pub use systemd::Systemd;
