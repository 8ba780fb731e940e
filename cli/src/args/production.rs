//! The command line of the commands that secure, watch and recover a cluster.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};
use fleet_model::parse_duration;

use super::{Format, Listing, examples};

#[derive(Subcommand)]
pub(crate) enum Production {
    /// Say who changed what, and why units were placed, moved or failed
    #[command(after_help = examples!("events", "events web@ --follow", "events --machine 2c250b5a --lines 500"))]
    Events(Events),
    /// Check etcd, the leader, D-Bus, certificates and units, and say what to do
    #[command(after_help = examples!("doctor"))]
    Doctor(Format),
    /// Serve a read-only page of the cluster on loopback, until interrupted
    #[command(after_help = examples!("ui", "--credential ann.json ui --port 8000"))]
    Ui {
        /// [default: any that is free]
        #[arg(long, default_value = "0", hide_default_value = true)]
        port: u16,
    },
    /// Print a token for `fleetd join`
    #[command(after_help = examples!("join-token", "join-token --control --expires 10m"))]
    JoinToken {
        /// For a host that is to run etcd and an engine, and hold the authority's key
        #[arg(long)]
        control: bool,
        /// How long it works, for any number of hosts
        #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = parse_duration)]
        expires: Duration,
    },
    /// Drain a machine, and take away its access and its etcd member
    #[command(after_help = examples!("remove-machine host4"))]
    RemoveMachine(RemoveMachine),
    /// Issue, list and revoke credentials for the API on TCP
    #[command(subcommand, after_help = examples!("credential issue ann ann.json --role admin", "--credential ann.json list-units"))]
    Credential(Credential),
    /// Save all units, placements, stacks and settings to a file
    #[command(after_help = examples!("backup /var/backups/fleet.jsonl", "backup - | gzip >fleet.jsonl.gz"))]
    Backup {
        /// Or - for standard output
        file: PathBuf,
    },
    /// Put a backup into a cluster whose etcd is empty or rewound
    #[command(after_help = examples!("restore --dry-run fleet.jsonl", "restore fleet.jsonl"))]
    Restore(Restore),
    /// Have machines follow an etcd that has gone back in time. Units may be stopped
    #[command(after_help = examples!("accept-rewind"))]
    AcceptRewind,
    /// Compact and defragment etcd, and have it take writes again if it was full
    #[command(after_help = examples!("reclaim-space"))]
    ReclaimSpace,
}

#[derive(Args)]
pub(crate) struct RemoveMachine {
    /// A hostname, an ID or the start of one
    pub machine: String,
    /// Do not drain it. It goes on running its units, beside their replacements
    #[arg(long)]
    pub force: bool,
    /// Stop waiting for the drain after this long. It goes on, and the machine is not removed
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
pub(crate) struct Restore {
    /// Or - for standard input
    pub file: PathBuf,
    /// Check it, say what it would disturb, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Go on though running units would be, or may be, stopped or restarted
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Subcommand)]
pub(crate) enum Credential {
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

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Role {
    Admin,
    ReadOnly,
}

#[derive(Args)]
pub(crate) struct Events {
    /// Only those of this unit, or of this template's instances
    pub unit: Option<String>,
    /// Only those of this machine: a hostname, an ID or the start of one
    #[arg(long)]
    pub machine: Option<String>,
    /// How many recent ones to print
    #[arg(long, value_name = "N", default_value = "100")]
    pub lines: u32,
    /// Go on printing new ones. With --json, each is then a line
    #[arg(long, short = 'f')]
    pub follow: bool,
    #[command(flatten)]
    pub format: Format,
}
