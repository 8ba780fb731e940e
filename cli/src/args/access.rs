//! The arguments of `join-token` and `credential`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};
use fleet_model::parse_duration;

use super::common::Listing;

/// The arguments of `join-token`.
#[derive(Args)]
pub(crate) struct JoinToken {
    /// For a host that is to run etcd and an engine, and hold the authority's key
    #[arg(long)]
    pub control: bool,
    /// How long it works, for any number of hosts
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = parse_duration)]
    pub expires: Duration,
    /// Metadata for each host that joins with it, which the host cannot change. May be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub metadata: Vec<String>,
}

/// The subcommands of `credential`.
#[derive(Subcommand)]
pub(crate) enum CredentialCommand {
    /// Make one, and write it to a file that only you can read
    Issue(Issue),
    /// List them, and join tokens. Their secrets are stored nowhere
    List(Listing),
    /// End one, or a join token, at once
    Revoke { name: String },
    /// Enable those that a restore has left disabled
    Confirm {
        #[arg(value_name = "NAME", required = true)]
        names: Vec<String>,
    },
}

/// The arguments of `credential issue`.
#[derive(Args)]
pub(crate) struct Issue {
    /// Who it is for, as events will show it
    pub name: String,
    /// Or - for standard output
    pub file: PathBuf,
    #[arg(long)]
    pub role: Role,
    /// How long it works [default: until it is revoked]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub expires: Option<Duration>,
}

/// What a credential allows.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Role {
    Admin,
    ReadOnly,
}
