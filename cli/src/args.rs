//! The command line.

use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use fleet_model::parse_duration;

/// Runs systemd units across a cluster.
#[derive(Parser)]
#[command(name = "fleetctl", version, infer_subcommands = true)]
pub(crate) struct Cli {
    #[command(flatten)]
    pub connection: Connection,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// The API of any fleetd: unix:///path or http://host:port
    #[arg(long, global = true, env = "FLEETCTL_ENDPOINT", value_name = "URL")]
    #[arg(default_value = "unix:///var/run/fleet.sock")]
    pub endpoint: String,
    /// How long to wait for each answer from fleetd
    #[arg(long, global = true, env = "FLEETCTL_REQUEST_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "10s", value_parser = parse_duration)]
    pub request_timeout: Duration,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Store unit files in the cluster
    Submit(Submit),
    /// Place units on machines without starting them
    Load(Activate),
    /// Place and start units, and wait until they run
    Start(Activate),
    /// Stop units and leave them on their machines
    Stop(Named),
    /// Stop and start units, one after another
    Restart(Named),
    /// Stop units and take them off their machines
    Unload(Named),
    /// Stop units and delete them from the cluster
    Destroy(Named),
    /// Print a unit file as it was submitted
    Cat(One),
    /// Say where a unit runs and why, or what rules out each machine
    Explain(One),
    /// List the machines that are alive
    ListMachines(Listing),
    /// List what systemd says of each unit on each machine
    ListUnits(Listing),
    /// List the stored units and where they are placed
    ListUnitFiles(Listing),
}

#[derive(Args)]
pub(crate) struct Submit {
    /// Unit files, names of stored units, or instances of a template
    #[arg(value_name = "UNIT")]
    pub units: Vec<String>,
    /// Replace the stored unit if the local file differs
    #[arg(long)]
    pub replace: bool,
}

#[derive(Args)]
pub(crate) struct Activate {
    #[command(flatten)]
    pub submit: Submit,
    #[command(flatten)]
    pub wait: Wait,
}

#[derive(Args)]
pub(crate) struct Named {
    /// Names of units; .service is implied
    #[arg(value_name = "UNIT")]
    pub units: Vec<String>,
    #[command(flatten)]
    pub wait: Wait,
}

#[derive(Args)]
pub(crate) struct One {
    /// The unit's name; .service is implied
    pub unit: String,
}

#[derive(Args, Default)]
pub(crate) struct Wait {
    /// Store the request and return at once
    #[arg(long)]
    pub no_block: bool,
    /// Stop waiting after this long, as in 90s or 5m. The request stands
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
pub(crate) struct Listing {
    /// The columns to print, with commas between them
    #[arg(long, value_name = "LIST")]
    pub fields: Option<String>,
    /// Leave out the header
    #[arg(long)]
    pub no_legend: bool,
    /// Print IDs and hashes whole
    #[arg(long, short = 'l')]
    pub full: bool,
}
