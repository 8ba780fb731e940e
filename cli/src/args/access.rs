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
    /// Bring a credential's file up to date with the cluster's authority and control hosts
    Refresh { file: String },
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
    /// For a deployer: a stack that is its own. May be repeated
    #[arg(
        long = "stack",
        value_name = "NAME",
        required_if_eq("role", "deployer"),
        requires = "machines"
    )]
    pub stacks: Vec<String>,
    /// For a deployer: the metadata of the workers that its units are confined to. May be repeated
    #[arg(long, value_name = "KEY=VALUE", requires = "stacks")]
    pub machines: Vec<String>,
    /// For read-only: what else it may read. May be repeated
    #[arg(long = "grant", value_name = "WHAT", value_delimiter = ',')]
    pub grants: Vec<Grant>,
    /// How long it works [default: until it is revoked]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub expires: Option<Duration>,
}

/// What a credential allows.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Role {
    /// Anything, as root on every machine
    Admin,
    /// See states and events
    ReadOnly,
    /// See states and events, and roll out and read its own stacks
    Deployer,
}

/// What may hold passwords, and so is not part of the read-only role.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Grant {
    /// Unit files and variables
    Text,
    /// The output of journal and status
    Logs,
}
