//! fleetd: the agent, the engine and the API in one daemon.

mod bootstrap;
mod conf_file;
mod config;
mod daemon;
mod dump;
mod escaping;
mod host;
mod logging;
mod signals;
mod sockets;
mod unconfigured;

use std::io::stdout;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_mangen::Man;
use fleet_agent::guard;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const WRONG_COMMAND_LINE: u8 = 2;

/// Runs this machine's share of a cluster's systemd units.
///
/// Settings come from the configuration file and from FLEET_<KEY> variables. SIGHUP reads them
/// again, SIGUSR1 prints the state as JSON, and SIGTERM stops the units and leaves the cluster.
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
    #[command(flatten)]
    Bootstrap(bootstrap::Bootstrap),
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

fn main() -> ExitCode {
    if let Some(code) = fleet_render::run_if_child() {
        return code;
    }
    // fleet took its two flags with one dash too.
    let parsed = Args::try_parse_from(std::env::args_os().map(|arg| match arg.to_str() {
        Some(flag) if flag.starts_with("-config") || flag == "-version" => {
            format!("-{flag}").into()
        }
        _ => arg,
    }));
    let args = match parsed {
        Ok(args) => args,
        // clap would quote the command line unescaped.
        Err(error) if error.use_stderr() => {
            escaping::print_error_line(error.render().to_string().trim_end());
            return WRONG_COMMAND_LINE.into();
        }
        Err(help) => help.exit(),
    };
    logging::start(args.command.is_none());
    let outcome = match args.command {
        Some(Command::Version) => {
            escaping::print_line(&format!("fleetd version {VERSION}")).map_err(Into::into)
        }
        Some(Command::Man) => Man::new(Args::command()).render(&mut stdout()).map_err(Into::into),
        Some(Command::FenceWatch { folder }) => guard::watch(&folder).map_err(Into::into),
        Some(Command::FenceEnforce { folder, user }) => {
            guard::enforce(&folder, user).map_err(Into::into)
        }
        Some(Command::Bootstrap(command)) => bootstrap::run(&command, args.config.as_deref()),
        None => daemon::run(args.config.as_deref()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            logging::fatal(&error);
            ExitCode::FAILURE
        }
    }
}
