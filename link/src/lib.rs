//! The interface through which an agent reaches its cluster.
//!
//! The agent knows nothing of etcd. It is given a [`ClusterLink`], which brings it assignments and
//! takes its reports. This crate holds that trait and the plain values that pass through it, so
//! that the agent and an implementation need not depend on each other.
//!
//! There are two implementations: the registry's, which talks to etcd, and the client's, by which a
//! worker talks to a control host. `keep_registered` and `publish` are the loops that both use.

mod assignments;
mod cluster_link;
mod endpoints;
mod error;
mod inputs;
mod keep_registered;
mod locks;
mod position;
mod publish;
mod reports;
pub mod retry;
mod session;

pub use assignments::{ClusterId, Delivery, MachineAssignments};
pub use cluster_link::ClusterLink;
pub use endpoints::{EndpointListing, EndpointQuery};
pub use error::LinkError;
pub use inputs::{InputRequest, Inputs, PinRequest};
pub use keep_registered::{
    Heartbeat, HeartbeatKind, SessionStore, heartbeat_timeout, stay_registered,
};
pub use locks::LockClaims;
pub use position::{Position, Progress};
pub use publish::{ReportStore, StoredReports, keep_published};
pub use reports::{Report, ReportChanges, ReportSubject, Reports};
pub use session::{Registration, SessionId, SessionState};
