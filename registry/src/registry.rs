//! The handle on one cluster's registry. Other modules add its methods, by subject.

use std::time::Duration;

use tokio::time::Instant;

use crate::etcd::client::EtcdClient;
use crate::etcd::settings::EtcdSettings;
use crate::schema::key::Keyspace;

/// One cluster's records in etcd. Clones share a connection.
#[derive(Clone)]
pub struct Registry {
    pub(crate) etcd: EtcdClient,
    pub(crate) keys: Keyspace,
    pub(crate) resync_interval: Duration,
}

impl Registry {
    /// It connects on first use, so etcd need not be up yet.
    pub fn new(settings: EtcdSettings) -> Self {
        Self {
            keys: Keyspace::new(&settings.key_prefix),
            resync_interval: settings.resync_interval,
            etcd: EtcdClient::new(settings),
        }
    }

    /// The same registry, through a queue of its own that lets so many requests reach etcd at once.
    pub fn limited_to(&self, requests: usize) -> Self {
        Self { etcd: self.etcd.limited_to(requests), ..self.clone() }
    }

    /// Names the members to use from now on. A connection that works is kept.
    pub fn set_endpoints(&self, endpoints: Vec<String>) {
        self.etcd.set_endpoints(endpoints);
    }

    pub fn key_prefix(&self) -> &str {
        &self.etcd.settings.key_prefix
    }

    pub fn tls(&self) -> &fleet_client::Tls {
        &self.etcd.settings.tls
    }

    /// When to check a watch's results against etcd next.
    pub(crate) fn next_resync(&self) -> Instant {
        fleet_link::retry::next_resync(self.resync_interval)
    }
}
