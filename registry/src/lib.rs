//! The cluster's shared state. This is the only crate that knows etcd.

mod assignments;
mod audit;
mod backup;
mod chronicle;
mod codec;
mod commit;
mod credentials;
mod enrolment;
mod error;
mod etcd;
mod events;
mod fences;
mod health;
mod housekeeping;
mod key;
mod leadership;
pub mod legacy;
mod link;
mod load;
mod lost;
mod members;
mod membership;
pub mod metrics;
mod mirror;
mod operations;
mod position;
mod purge;
mod read;
mod records;
mod reports;
mod restore;
mod revocations;
mod scope;
mod silence;
mod space;
mod stacks;
mod units;

use std::time::Duration;

pub use backup::{Backup, InvalidBackup};
pub use error::Error;
pub use etcd::{DEFAULT_ENDPOINTS, DEFAULT_KEY_PREFIX, Login, Settings};
pub use events::{ENGINE, EventPage, EventWatch, bounded};
pub(crate) use fleet_client::{Dialer, Tls};
pub(crate) use fleet_link::{
    ClusterId, MachineAssignments, Position, Registration, Reports, SessionId, SessionState,
};
pub use health::MemberHealth;
pub use housekeeping::Housekeeper;
pub use leadership::{Leadership, Stored};
pub use link::RegistryLink;
pub use members::EtcdMember;
pub use mirror::WatchCache;
pub use records::{News, Records, UNPLACED};
pub use scope::Scope;
pub use silence::Silence;
pub use space::Defragmented;
pub use units::Imported;

#[derive(Clone)]
pub struct Registry {
    etcd: etcd::Etcd,
    keys: key::Keyspace,
    resync_interval: Duration,
}

impl Registry {
    /// Connects on first use, so etcd need not be up yet.
    pub fn new(settings: Settings) -> Self {
        Self {
            keys: key::Keyspace::new(&settings.key_prefix),
            resync_interval: settings.resync_interval,
            etcd: etcd::Etcd::new(settings),
        }
    }
}

/// The time as records hold it, in seconds since 1970.
pub fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
