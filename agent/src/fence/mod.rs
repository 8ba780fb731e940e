//! `OnMachineLoss=fence`: a lock in the cluster, and a guard in systemd that ends the unit before
//! the lock can pass to another machine. docs/design/failure-handling.md has the timing argument.
//!
//! The keeper is a task in the daemon. It holds the locks, and renews a permit on disk with each
//! heartbeat. The guard is a service of its own that lives only as long as that permit, and every
//! fenced unit is bound to it.

mod enforce;
mod error;
mod exchange;
mod keeper;
mod permit;
pub(crate) mod unit_text;
mod watch;

pub(crate) use exchange::exchange;
pub(crate) use keeper::Keeper;

/// What `fleet-fence.service` runs. Neither part needs fleetd, etcd or D-Bus.
pub mod guard {
    pub use super::enforce::enforce;
    pub use super::error::GuardError;
    pub use super::watch::watch;
}
