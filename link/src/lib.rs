//! The interface through which an agent reaches its cluster.
//!
//! The agent knows nothing of etcd. It is given a [`ClusterLink`], which brings it assignments and
//! takes its reports. This crate holds that trait and the plain values that pass through it, so
//! that the agent and an implementation need not depend on each other.

mod assignments;
mod cluster_link;
mod error;
mod locks;
mod position;
mod reports;
pub mod retry;
mod session;

pub use assignments::{ClusterId, Delivery, MachineAssignments};
pub use cluster_link::ClusterLink;
pub use error::LinkError;
pub use locks::LockClaims;
pub use position::{Position, Progress};
pub use reports::Reports;
pub use session::{Registration, SessionId, SessionState};
