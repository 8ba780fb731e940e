//! The global flags, which say how to reach the cluster.

use std::time::Duration;

use clap::{ArgAction, Args, ValueEnum};
use fleet_model::{parse_boolean, parse_duration};

use crate::etcd::DEFAULT_KEY_PREFIX;

/// The local fleetd's socket.
pub(crate) const DEFAULT_ENDPOINT: &str = "unix:///var/run/fleet.sock";
const DEFAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// What serves the API: a fleetd, or this process itself, straight on etcd.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Driver {
    Api,
    Etcd,
}

/// The flags that every command takes. Each can also be set by its `FLEETCTL_` variable.
#[derive(Args, Clone)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// Any fleetd, as unix:///path or http(s)://host:port; with --driver=etcd, etcd's members
    #[arg(long, global = true, value_name = "URL", default_value = DEFAULT_ENDPOINT)]
    pub endpoint: String,
    /// Whether to ask fleetd, or go straight to etcd
    #[arg(long, global = true, ignore_case = true, default_value = "api")]
    pub driver: Driver,
    /// Where the cluster is in etcd, for --driver=etcd and import
    #[arg(long, global = true, value_name = "PREFIX", default_value = DEFAULT_KEY_PREFIX)]
    pub etcd_key_prefix: String,
    /// A file from `credential issue`. It names the endpoints too, unless --endpoint does
    #[arg(long, global = true, value_name = "FILE")]
    pub credential: Option<String>,
    /// The authority for an https endpoint, in PEM
    #[arg(long, global = true, alias = "etcd-cafile", value_name = "FILE")]
    pub ca_file: Option<String>,
    /// A client certificate, in PEM
    #[arg(long, global = true, alias = "etcd-certfile", value_name = "FILE")]
    pub cert_file: Option<String>,
    /// Its key, in PEM
    #[arg(long, global = true, alias = "etcd-keyfile", value_name = "FILE")]
    pub key_file: Option<String>,
    /// How long to wait for each answer [default: 10s, or 2m while a stack is rendered]
    #[arg(long, global = true, value_name = "DURATION", value_parser = parse_duration)]
    pub request_timeout: Option<Duration>,
    /// Reach the endpoint, and other machines, by SSH through this one
    #[arg(long, global = true, value_name = "HOST[:PORT]")]
    pub tunnel: Option<String>,
    /// The user to log in as
    #[arg(long, global = true, value_name = "USER", default_value = "core")]
    pub ssh_username: String,
    /// How long SSH may take to connect
    #[arg(long, global = true, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    pub ssh_timeout: Duration,
    /// Where accepted host keys are kept
    #[arg(long, global = true, value_name = "FILE", default_value = "~/.fleetctl/known_hosts")]
    pub known_hosts_file: String,
    /// Ask about an unknown host key, and refuse a changed one
    #[arg(long, global = true, value_name = "BOOL", default_value = "true", value_parser = boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub strict_host_key_checking: bool,
    /// Print each request and each SSH command
    #[arg(long, global = true, value_parser = boolean)]
    pub debug: bool,
    /// Accepted for old scripts. It has no effect
    #[arg(long, global = true, hide = true, value_parser = boolean)]
    experimental_api: bool,
}

impl Connection {
    /// How long to wait for an ordinary answer.
    pub fn request_timeout(&self) -> Duration {
        self.request_timeout.unwrap_or(DEFAULT_REQUEST_TIMEOUT)
    }
}

/// The value of an optional flag. As in fleet, an empty value is the same as none.
pub(crate) fn non_empty(flag: &Option<String>) -> Option<&str> {
    flag.as_deref().filter(|value| !value.is_empty())
}

fn boolean(word: &str) -> Result<bool, &'static str> {
    parse_boolean(word).ok_or("write true or false")
}
