//! fleetd: the agent, the engine and the API in one daemon.

mod conf_file;
mod config;
mod daemon;
mod host;
mod logging;
mod sockets;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Runs this machine's share of a cluster's systemd units.
#[derive(Parser)]
#[command(name = "fleetd", version = format!("version {VERSION}"))]
struct Args {
    /// The configuration file [default: /etc/fleet/fleet.conf, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Print the version
    Version,
}

fn main() -> ExitCode {
    // fleet took its two flags with one dash too.
    let args = Args::parse_from(std::env::args_os().map(|arg| match arg.to_str() {
        Some(flag) if flag.starts_with("-config") || flag == "-version" => {
            format!("-{flag}").into()
        }
        _ => arg,
    }));
    if let Some(Command::Version) = args.command {
        println!("fleetd version {VERSION}");
        return ExitCode::SUCCESS;
    }
    logging::start();
    match daemon::run(args.config.as_deref()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
