//! The command line. The doc comments of its types are the text of `--help`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::bootstrap::Bootstrap;

/// The release of this program.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Runs this machine's share of a cluster's systemd units.
///
/// Settings come from the configuration file and from FLEET_<KEY> variables. SIGHUP reads them
/// again, SIGUSR1 prints the state as JSON, and SIGTERM stops the units and leaves the cluster.
#[derive(Parser)]
#[command(name = "fleetd", version = format!("version {VERSION}"))]
pub struct Args {
    /// The configuration file [default: /etc/fleet/fleet.conf, if it exists]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    // With no command, the daemon runs.
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Bootstrap(Bootstrap),
    /// Print the version
    Version,
    /// Print the manual page, in roff
    Man,
    /// What fleet-fence.service runs while fenced units may
    #[command(hide = true)]
    FenceWatch { folder: PathBuf },
    /// What it runs once they may not
    #[command(hide = true)]
    FenceEnforce {
        folder: PathBuf,
        #[arg(long)]
        user: bool,
    },
}

impl Args {
    /// Parses this process's arguments. A request for help or the version is an error too.
    pub fn from_command_line() -> Result<Self, clap::Error> {
        Self::try_parse_from(std::env::args_os().map(with_two_dashes))
    }
}

/// fleet took its two flags with one dash too, and existing unit files may still give them so.
fn with_two_dashes(arg: OsString) -> OsString {
    match arg.to_str() {
        Some(flag) if flag.starts_with("-config") || flag == "-version" => {
            format!("-{flag}").into()
        }
        _ => arg,
    }
}
