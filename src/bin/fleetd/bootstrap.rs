//! The command line of init, join and recover.

use std::convert::Infallible;
use std::io::{Write, stdin};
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
use crate::host;

const TOKEN_HOURS: u64 = 24;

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

/// Every user can read a command line, and a join may wait for minutes. So this process becomes one
/// that reads the token from standard input.
fn hide_token(token: &str) -> Result<Infallible> {
    /// What fits in a pipe that nobody reads yet, on any Linux.
    const MAX_TOKEN_BYTES: usize = 4096;
    ensure!(token.len() <= MAX_TOKEN_BYTES, "that is too long to be a join token");
    let (reader, mut writer) = std::io::pipe()?;
    writer.write_all(token.as_bytes())?;
    drop(writer);
    let args = std::env::args_os().skip(1).map(|arg| if arg == token { "-".into() } else { arg });
    let failure = Command::new(host::program()?).args(args).stdin(reader).exec();
    Err(failure).context("cannot start fleetd again")
}

pub fn run(command: &Bootstrap, config_file: Option<&Path>) -> Result<()> {
    let (Bootstrap::Init { options, .. }
    | Bootstrap::Join { options, .. }
    | Bootstrap::Recover { options }) = command;
    ensure!(nix::unistd::geteuid().is_root(), "run this as root");
    if let Bootstrap::Join { token, .. } = command
        && token != "-"
    {
        match hide_token(token)? {}
    }
    let (config, conf_file) =
        (Config::load_unfinished(config_file)?, config_file.unwrap_or(Path::new(DEFAULT_FILE)));
    ensure!(
        !config.has_own_etcd,
        "{} sets etcd_servers, so this host uses an etcd of your own. To have fleetd look after etcd, remove that line",
        conf_file.display()
    );
    ensure!(
        config.identity.as_ref().is_none_or(|identity| identity.0 == Path::new(DIRECTORY)),
        "identity_directory must be {DIRECTORY}"
    );
    // A host that has not joined has no units to lose, so this is the time to refuse.
    if config.identity.is_none() {
        config.check_metadata()?;
    }
    config.remarks.iter().for_each(|remark| tracing::warn!("{remark}"));
    let this = Host {
        machine: host::machine_id()?,
        hostname: host::hostname()?,
        conf_file: conf_file.into(),
        has_identity: config.identity.is_some(),
        public_ip: config.public_ip,
        chosen_address: options.address,
        key_prefix: config.etcd.key_prefix.clone(),
        certificate_lifetime: config.certificate_lifetime,
        deadline: Instant::now().checked_add(options.timeout).context("--timeout is too long")?,
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let report = match command {
        Bootstrap::Init { no_tokens, .. } => {
            runtime.block_on(fleet_bootstrap::init(&this))?;
            let next = if *no_tokens {
                "`fleetctl join-token` lets other hosts join.".into()
            } else {
                let lifetime = Duration::from_secs(TOKEN_HOURS * 60 * 60);
                let [worker, control] = runtime.block_on(fleet_bootstrap::join_tokens(
                    &this,
                    &host::api_socket(&config)?,
                    lifetime,
                ))?;
                format!(
                    "These commands are secret, and work for {TOKEN_HOURS} hours.\n\nOn two more control hosts, so that any one can fail:\n\n  fleetd join {control}\n\nOn each worker:\n\n  fleetd join {worker}\n\nThen run `fleetctl doctor`."
                )
            };
            format!("The cluster is running. {next}")
        }
        Bootstrap::Join { .. } => {
            let token = std::io::read_to_string(stdin())?;
            let is_control = runtime.block_on(fleet_bootstrap::join(this, &token))?;
            format!(
                "This host has joined, as a {}.",
                if is_control { "control host" } else { "worker" }
            )
        }
        Bootstrap::Recover { .. } => {
            after_recovery(&runtime.block_on(fleet_bootstrap::recover(&this))?)
        }
    };
    Ok(crate::escaping::print_line(&report)?)
}

/// What the operator has to do next.
fn after_recovery(Recovered { had_data, has_moved, unreached }: &Recovered) -> String {
    let next = match had_data {
        true => "with the data that this host had. Run `fleetctl doctor`",
        false => "and is empty. Run `fleetctl restore FILE`",
    };
    let mut report =
        format!("etcd runs on this host alone, {next}. Then have other control hosts join again.");
    if !unreached.is_empty() {
        report += &format!(
            "\nThese machines could not be told its address: {}. Run `fleetd join` with a new token on each that is still in use.",
            unreached.join(", ")
        );
    }
    if *has_moved && !had_data {
        report += "\nIts address is new, so run `fleetd join` with a new token on each worker before you restore.";
    }
    report
}
