//! The command line.

mod allocator;
mod production;
mod stacks;

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};
use fleet_model::{parse_boolean, parse_duration};

pub(crate) use allocator::*;
pub(crate) use production::*;
pub(crate) use stacks::*;

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
pub(crate) const DEFAULT_ENDPOINT: &str = "unix:///var/run/fleet.sock";
const EXIT_CODES: &str = "Exit codes:
  0  Done
  1  Refused, failed or timed out
  2  The command line is wrong
  ssh, status and journal give the remote command's code, or 255 if SSH fails";

macro_rules! examples {
    ($($line:literal),+) => { concat!("Examples:" $(, "\n  fleetctl ", $line)+) };
}

use examples;

#[derive(Parser)]
#[command(name = "fleetctl", version = format!("version {VERSION}"), disable_version_flag = true)]
#[command(about = format!("fleetctl {VERSION} runs systemd units across a cluster"))]
#[command(args_override_self = true)]
#[command(after_help = format!("{}\n\n{EXIT_CODES}", examples!("start web@1 web@2", "list-units", "explain web@1")))]
pub(crate) struct Cli {
    /// Print the version
    #[arg(long, short = 'v', action = ArgAction::Version)]
    version: (),
    #[command(flatten)]
    pub connection: Connection,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Driver {
    Api,
    Etcd,
}

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// Any fleetd, as unix:///path or http(s)://host:port; with --driver=etcd, etcd's members
    #[arg(long, global = true, value_name = "URL", default_value = DEFAULT_ENDPOINT)]
    pub endpoint: String,
    /// Whether to ask fleetd, or go straight to etcd
    #[arg(long, global = true, ignore_case = true, default_value = "api")]
    pub driver: Driver,
    /// Where the cluster is in etcd, for --driver=etcd and import
    #[arg(long, global = true, value_name = "PREFIX", default_value = fleet_registry::DEFAULT_KEY_PREFIX)]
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
        self.request_timeout.unwrap_or(Duration::from_secs(10))
    }
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Store unit files in the cluster
    #[command(after_help = examples!("submit web@.service", "submit --replace units/*.service"))]
    Submit(Submit),
    /// Place units on machines without starting them
    #[command(after_help = examples!("load backup.service"))]
    Load(Activate),
    /// Place and start units, and wait until they run
    #[command(after_help = examples!("start web@1 web@2", "start --replace --timeout 5m db.service", "start --dry-run web@3"))]
    Start(Activate),
    /// Stop units and leave them on their machines
    #[command(after_help = examples!("stop web@1"))]
    Stop(Named),
    /// Stop and start units, one after another
    #[command(after_help = examples!("restart web@1 web@2", "restart --rolling --max-in-flight 2 web@"))]
    Restart(Restart),
    /// Stop units and take them off their machines
    #[command(after_help = examples!("unload web@1"))]
    Unload(Named),
    /// Stop units and delete them from the cluster
    #[command(after_help = examples!("destroy web@1 web@.service"))]
    Destroy(Named),
    /// Print a unit file as it was submitted
    #[command(after_help = examples!("cat web@1"))]
    Cat(One),
    /// Say where a unit runs and why, or what rules out each machine
    #[command(after_help = examples!("explain web@1"))]
    Explain(One),
    /// List the machines that are alive
    #[command(after_help = examples!("list-machines --full --fields=machine,ip,metadata,hostname", "list-machines --fields=machine,state,resources,reserved"))]
    ListMachines(Listing),
    /// List what systemd says of each unit on each machine
    #[command(after_help = examples!("list-units --fields=unit,machine,load,active,sub,hash,ready,detail"))]
    ListUnits(Listing),
    /// List the stored units and where they are placed
    #[command(after_help = examples!("list-unit-files --fields=unit,hash,dstate,state,target,desc,global,stack,ignored"))]
    ListUnitFiles(Listing),
    /// Run `systemctl status` for units, on their machines
    #[command(after_help = examples!("status web@1 web@2"))]
    Status(Status),
    /// Run `journalctl` for a unit, on its machine or on a global's machines
    #[command(after_help = examples!("journal --lines 50 --follow web@1"))]
    Journal(Journal),
    /// Open a shell, or run a command, on a machine
    #[command(after_help = examples!("ssh web@1", "ssh 2c250b5a -- ls -l /srv", "ssh web@1 'ps ax | head'"))]
    Ssh(Ssh),
    /// Read and override machines' metadata
    #[command(subcommand, after_help = examples!("metadata set 2c250b5a disk=ssd", "metadata get 2c250b5a"))]
    Metadata(Metadata),
    #[command(flatten)]
    Allocator(Allocator),
    #[command(flatten)]
    Stacks(Stacks),
    #[command(flatten)]
    Production(Production),
    /// Check unit files and stack files, with no cluster
    #[command(after_help = examples!("lint units/*"))]
    Lint(Lint),
    /// Take over a fleet v1 cluster's units, placements and metadata
    #[command(after_help = examples!("--driver=etcd import --dry-run --from http://10.0.0.1:2379"))]
    Import(Import),
    /// Join standard input and output to a unix socket, as --tunnel needs
    FdForward { socket: PathBuf },
    /// Print a shell's completion script
    #[command(after_help = examples!("completions bash >/etc/bash_completion.d/fleetctl"))]
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder
    #[command(after_help = examples!("man /usr/local/share/man/man1"))]
    Man { folder: PathBuf },
    /// Print the version
    Version(Format),
    /// Units are no longer signed
    #[command(hide = true)]
    Verify { units: Vec<String> },
}

#[derive(Args, Default)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Submit {
    /// Unit files, names of stored units, or instances of a template
    #[arg(value_name = "UNIT")]
    pub units: Vec<String>,
    /// Replace the stored unit if the local file differs
    #[arg(long)]
    pub replace: bool,
    #[arg(long, hide = true)]
    pub sign: bool,
}

#[derive(Args)]
pub(crate) struct Activate {
    #[command(flatten)]
    pub submit: Submit,
    #[command(flatten)]
    pub wait: Wait,
    #[command(flatten)]
    pub what_if: WhatIf,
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
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args, Default)]
pub(crate) struct Wait {
    /// Store the request and return at once
    #[arg(long)]
    no_block: bool,
    /// Stop waiting after this long, as in 90s or 5m. The request stands
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Like --timeout, in steps of 2 s. 0 sets no limit, and less is --no-block
    #[arg(long, value_name = "N", default_value = "0", allow_negative_numbers = true)]
    block_attempts: i32,
}

impl Wait {
    pub fn at_most(timeout: Option<Duration>) -> Self {
        Self { timeout, ..Self::default() }
    }

    pub fn blocks(&self) -> bool {
        !self.no_block && self.block_attempts >= 0
    }

    pub fn limit(&self) -> Option<Duration> {
        let attempts = u32::try_from(self.block_attempts).ok().filter(|&attempts| attempts > 0);
        attempts
            .map(|attempts| Duration::from_secs(2) * attempts)
            .into_iter()
            .chain(self.timeout)
            .min()
    }
}

#[derive(Args)]
pub(crate) struct Listing {
    /// The columns to print, with commas between them
    #[arg(long, value_name = "LIST", conflicts_with = "json")]
    pub fields: Option<String>,
    /// Leave out the header
    #[arg(long)]
    pub no_legend: bool,
    /// Print IDs and hashes whole
    #[arg(long, short = 'l')]
    pub full: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub(crate) struct Port {
    /// The machine's SSH port
    #[arg(long, value_name = "PORT", default_value = "22")]
    pub ssh_port: u16,
}

#[derive(Args)]
pub(crate) struct Reach {
    /// Only on this machine, as for a global: a hostname, an ID or the start of one
    #[arg(long)]
    pub machine: Option<String>,
    /// Go by SSH, though the API could answer
    #[arg(long)]
    pub ssh: bool,
    #[command(flatten)]
    pub port: Port,
}

#[derive(Args)]
pub(crate) struct Status {
    #[arg(value_name = "UNIT")]
    pub units: Vec<String>,
    #[command(flatten)]
    pub reach: Reach,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub(crate) struct Journal {
    pub unit: String,
    /// How many recent lines to print
    #[arg(long, value_name = "N", default_value = "10")]
    pub lines: u32,
    /// Go on printing new lines
    #[arg(long, short = 'f')]
    pub follow: bool,
    /// By SSH, run journalctl through sudo
    #[arg(long)]
    pub sudo: bool,
    /// journalctl's output mode
    #[arg(long, value_name = "MODE", default_value = "short", conflicts_with = "json")]
    pub output: String,
    #[command(flatten)]
    pub reach: Reach,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub(crate) struct Ssh {
    /// A unit or the start of a machine's ID, unless a flag names one, and then the command
    #[arg(value_name = "WORD")]
    pub words: Vec<String>,
    /// The machine, by the start of its ID
    #[arg(long, value_name = "ID", conflicts_with = "unit")]
    pub machine: Option<String>,
    /// The machine of this unit
    #[arg(long)]
    pub unit: Option<String>,
    /// Forward the SSH agent
    #[arg(long, short = 'A')]
    pub forward_agent: bool,
    #[command(flatten)]
    pub port: Port,
}

#[derive(Subcommand)]
pub(crate) enum Metadata {
    /// Print a machine's metadata, or one key's value
    Get {
        machine: String,
        key: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Override keys. Units that stop matching leave the machine
    Set {
        machine: String,
        #[arg(value_name = "KEY=VALUE", required = true)]
        pairs: Vec<String>,
    },
    /// Remove keys, configured ones too. Units that stop matching leave the machine
    Unset {
        machine: String,
        #[arg(value_name = "KEY", required = true)]
        keys: Vec<String>,
    },
}

#[derive(Args)]
pub(crate) struct Lint {
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<String>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub(crate) struct Import {
    /// The etcd that fleet used, or a file of its answer to /v2/keys/PREFIX?recursive=true
    #[arg(long, value_name = "URL|FILE", default_value = "http://127.0.0.1:2379")]
    pub from: String,
    /// Say what would be imported, and store nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub format: Format,
}

fn boolean(word: &str) -> Result<bool, &'static str> {
    parse_boolean(word).ok_or("write true or false")
}
