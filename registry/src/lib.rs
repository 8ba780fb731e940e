//! The cluster's shared state. This is the only crate that knows etcd.
//!
//! - `kinds` declares each kind of record, and `schema` is the machinery behind that.
//! - A [`Scope`] says which records a reader needs, and [`Records`] holds them, decoded, as they
//!   were at one revision. `views` puts them together into the model's values.
//! - `cache` keeps records up to date with a watch.
//! - `writes` stores what commands decide, and `leader` what the leader decides.
//! - `session` keeps a machine registered, and is its agent's link to the cluster.
//! - `etcd` makes the requests.

mod audit;
mod backup;
mod cache;
mod clock;
mod error;
mod etcd;
mod events;
mod inputs;
mod kinds;
mod leader;
pub mod legacy;
pub mod metrics;
mod read;
mod records;
mod registry;
mod schema;
mod scope;
mod session;
mod views;
mod writes;

pub use audit::Audit;
pub use backup::file::{Backup, InvalidBackup, InvalidRecord};
pub use cache::cluster_watch::{ClusterUpdate, ClusterWatch};
pub use cache::shared::SharedCache;
pub use cache::subscription::Subscription;
pub use cache::watch_cache::{CacheUpdate, WatchCache, WatchSource};
pub use clock::now;
pub use error::{DamagedRecord, Error, EtcdError, NoAnswer, Refusal, Unreadable, WatchEnd};
pub use etcd::health::MemberHealth;
pub use etcd::members::EtcdMember;
pub use etcd::settings::{DEFAULT_ENDPOINTS, DEFAULT_KEY_PREFIX, EtcdSettings, Login};
pub use etcd::space::Defragmented;
pub use etcd::transaction::WriteOutcome;
pub use events::{ENGINE, EventPage, EventWatch, bounded};
pub use leader::election::{Leadership, Stored};
pub use leader::heartbeats::MissedHeartbeats;
pub use leader::housekeeping::Housekeeper;
pub use leader::roster::Amendment;
pub use records::Records;
pub use registry::Registry;
pub use scope::Scope;
pub use session::assignments::AssignmentWatch;
pub use session::endpoints::EndpointWatch;
pub use session::link::RegistryLink;
pub use session::renewer::Renewer;
pub use session::report_writer::{ReportWrite, ReportWriter};
pub use writes::import::Imported;
pub use writes::secrets::StoredValue;
