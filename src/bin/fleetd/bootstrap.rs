//! The commands `init`, `join` and `recover`. The `fleet-bootstrap` crate does their work.
//!
//! The doc comments of their arguments are the text of `--help`.

use std::convert::Infallible;
use std::io::{PipeReader, Write, stdin};
use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use fleet_bootstrap::{DIRECTORY, Host, Recovered};
use fleet_model::parse_duration;

use crate::config::{Config, DEFAULT_FILE};
use crate::{escaping, host};

/// How long the join tokens that `init` prints are good for.
const TOKEN_HOURS: u64 = 24;
/// Given in place of a token, this has it read from standard input.
const FROM_STDIN: &str = "-";
/// This much fits in a pipe that nobody reads yet, on any Linux.
const MAX_TOKEN_BYTES: usize = 4096;

#[derive(Subcommand)]
pub enum Bootstrap {
    /// Found a cluster on this host, and print the commands that add others
    Init {
        /// Make and print no join tokens, as where the output is logged
        #[arg(long)]
        no_tokens: bool,
        #[command(flatten)]
        options: Options,
    },
    /// Add this host to a cluster
    Join {
        /// From `fleetd init` or `fleetctl join-token`, or - to read it from standard input
        token: String,
        #[command(flatten)]
        options: Options,
    },
    /// Start etcd again on this control host alone, after it has lost its quorum, data or address
    Recover {
        #[command(flatten)]
        options: Options,
    },
}

#[derive(Args)]
pub struct Options {
    /// How other hosts reach this one [default: a control host's present one, or public_ip, or else by the routing table]
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
    /// How long to wait for etcd, and for other hosts
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
}

impl Bootstrap {
    fn options(&self) -> &Options {
        match self {
            Self::Init { options, .. } | Self::Join { options, .. } | Self::Recover { options } => {
                options
            }
        }
    }
}

/// Runs the command, and prints what the operator has to do next.
pub fn run(command: &Bootstrap, config_file: Option<&Path>) -> Result<()> {
    ensure!(nix::unistd::geteuid().is_root(), "run this as root");
    if let Bootstrap::Join { token, .. } = command
        && token != FROM_STDIN
    {
        match exec_with_token_on_stdin(token)? {}
    }
    let config = Config::load_for_bootstrap(config_file)?;
    let config_file = config_file.unwrap_or(Path::new(DEFAULT_FILE));
    check_config(&config, config_file)?;
    config.log_warnings();
    let this_host = describe_host(&config, config_file, command.options())?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let report = runtime.block_on(execute(command, this_host, &config))?;
    escaping::print_line(&report)?;
    Ok(())
}

/// Replaces this process by one that reads the token from standard input. Every user can read a
/// command line, and a join may wait for minutes.
fn exec_with_token_on_stdin(token: &str) -> Result<Infallible> {
    ensure!(token.len() <= MAX_TOKEN_BYTES, "that is too long to be a join token");
    let stdin = pipe_holding(token)?;
    let hide_token = |arg| if arg == token { FROM_STDIN.into() } else { arg };
    let args = std::env::args_os().skip(1).map(hide_token);
    let error = Command::new(host::program()?).args(args).stdin(stdin).exec();
    Err(error).context("cannot start fleetd again")
}

/// Returns a pipe from which `text` can be read, and whose other end is closed.
fn pipe_holding(text: &str) -> Result<PipeReader> {
    let (reader, mut writer) = std::io::pipe()?;
    writer.write_all(text.as_bytes())?;
    Ok(reader)
}

/// Fails if the settings do not suit a host whose etcd fleetd looks after.
fn check_config(config: &Config, config_file: &Path) -> Result<()> {
    ensure!(
        !config.has_own_etcd,
        "{} sets etcd_servers, so this host uses an etcd of your own. To have fleetd look after etcd, remove that line",
        config_file.display()
    );
    match &config.identity {
        Some(identity) => {
            ensure!(identity.0 == Path::new(DIRECTORY), "identity_directory must be {DIRECTORY}");
        }
        // A host that has not joined has no units to lose, so this is the time to refuse.
        None => config.check_metadata()?,
    }
    Ok(())
}

fn describe_host(config: &Config, config_file: &Path, options: &Options) -> Result<Host> {
    Ok(Host {
        machine: host::machine_id()?,
        hostname: host::hostname()?,
        conf_file: config_file.into(),
        has_identity: config.identity.is_some(),
        public_ip: config.public_ip,
        chosen_address: options.address,
        key_prefix: config.etcd.key_prefix.clone(),
        certificate_lifetime: config.certificate_lifetime,
        deadline: Instant::now().checked_add(options.timeout).context("--timeout is too long")?,
    })
}

/// Does the command's work, and returns its report.
async fn execute(command: &Bootstrap, this_host: Host, config: &Config) -> Result<String> {
    match command {
        Bootstrap::Init { no_tokens, .. } => {
            fleet_bootstrap::init(&this_host).await?;
            let next_steps = if *no_tokens {
                "`fleetctl join-token` lets other hosts join.".into()
            } else {
                issue_join_commands(&this_host, config).await?
            };
            Ok(format!("The cluster is running. {next_steps}"))
        }
        Bootstrap::Join { .. } => {
            let token = std::io::read_to_string(stdin())?;
            let is_control = fleet_bootstrap::join(this_host, &token).await?;
            let role = if is_control { "control host" } else { "worker" };
            Ok(format!("This host has joined, as a {role}."))
        }
        Bootstrap::Recover { .. } => {
            let recovered = fleet_bootstrap::recover(&this_host).await?;
            Ok(recovery_report(&recovered))
        }
    }
}

/// Makes a join token for each role, and returns the commands that use them.
async fn issue_join_commands(this_host: &Host, config: &Config) -> Result<String> {
    let lifetime = Duration::from_secs(TOKEN_HOURS * 60 * 60);
    let socket = host::api_socket(config)?;
    let [worker, control] = fleet_bootstrap::join_tokens(this_host, &socket, lifetime).await?;
    Ok(format!(
        "These commands are secret, and work for {TOKEN_HOURS} hours.\n\n\
         On two more control hosts, so that any one can fail:\n\n  fleetd join {control}\n\n\
         On each worker:\n\n  fleetd join {worker}\n\n\
         Then run `fleetctl doctor`."
    ))
}

fn recovery_report(recovered: &Recovered) -> String {
    let Recovered { had_data, has_moved, unreached } = recovered;
    let next_step = if *had_data {
        "with the data that this host had. Run `fleetctl doctor`"
    } else {
        "and is empty. Run `fleetctl restore FILE`"
    };
    let mut lines = vec![format!(
        "etcd runs on this host alone, {next_step}. Then have other control hosts join again."
    )];
    if !unreached.is_empty() {
        lines.push(format!(
            "These machines could not be told its address: {}. Run `fleetd join` with a new token on each that is still in use.",
            unreached.join(", ")
        ));
    }
    if *has_moved && !had_data {
        lines.push(
            "Its address is new, so run `fleetd join` with a new token on each worker before you restore.".into(),
        );
    }
    lines.join("\n")
}
