//! Where etcd is, and how to talk to it.

use std::time::Duration;

use fleet_client::{Dialer, Tls};

/// These are fleet's defaults.
pub const DEFAULT_ENDPOINTS: [&str; 2] = ["http://127.0.0.1:2379", "http://127.0.0.1:4001"];
pub const DEFAULT_KEY_PREFIX: &str = "/_coreos.com/fleet/";

/// Each member is tried twice: once for the request timeout, and once for this many times as long.
pub(super) const LONG_ATTEMPT: u32 = 3;

#[derive(Clone)]
pub struct EtcdSettings {
    pub endpoints: Vec<String>,
    pub key_prefix: String,
    pub request_timeout: Duration,
    /// How often a watch cache is checked against etcd, in case its watch has lost an event.
    pub resync_interval: Duration,
    pub tls: Tls,
    pub login: Option<Login>,
    /// Opens connections in place of TCP, as through an SSH tunnel.
    pub dialer: Option<Dialer>,
}

#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: String,
}

impl Default for EtcdSettings {
    fn default() -> Self {
        Self {
            endpoints: DEFAULT_ENDPOINTS.map(Into::into).into(),
            key_prefix: DEFAULT_KEY_PREFIX.into(),
            request_timeout: Duration::from_secs(1),
            resync_interval: Duration::from_secs(60),
            tls: Tls::default(),
            login: None,
            dialer: None,
        }
    }
}

impl EtcdSettings {
    /// How long a request takes to fail when no member answers.
    pub fn longest_request(&self) -> Duration {
        let for_each_member = self.request_timeout * (1 + LONG_ATTEMPT);
        self.endpoints.iter().map(|_| for_each_member).sum()
    }
}
