//! fleetd: the agent, the engine and the API in one daemon.
//!
//! This program is only configuration and wiring. `config` reads the settings, `daemon` starts the
//! parts with them, and `bootstrap` runs `init`, `join` and `recover`.

mod args;
mod bootstrap;
mod config;
mod daemon;
mod escaping;
mod host;
mod logging;

use std::io::stdout;
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use clap_mangen::Man;
use fleet_agent::{SystemdScope, guard};

use crate::args::{Args, Command, VERSION};
use crate::logging::Program;

const EXIT_USAGE: u8 = 2;

fn main() -> ExitCode {
    // This program is also the child process that renders templates, fetches artifacts or enters units.
    let as_child = fleet_render::run_if_child()
        .or_else(fleet_artifact::child::run_if_child)
        .or_else(fleet_api::enter_unit_if_child);
    if let Some(code) = as_child {
        return code;
    }
    let args = match Args::from_command_line() {
        Ok(args) => args,
        // clap would quote the command line unescaped.
        Err(error) if error.use_stderr() => {
            escaping::print_error_line(error.render().to_string().trim_end());
            return EXIT_USAGE.into();
        }
        Err(help) => help.exit(),
    };
    logging::init(if args.command.is_some() { Program::Command } else { Program::Daemon });
    match run(args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            logging::fatal(&error);
            ExitCode::FAILURE
        }
    }
}

fn run(args: Args) -> Result<()> {
    let config_file = args.config.as_deref();
    match args.command {
        None => daemon::run(config_file)?,
        Some(Command::Bootstrap(command)) => bootstrap::run(&command, config_file)?,
        Some(Command::Version) => escaping::print_line(&format!("fleetd version {VERSION}"))?,
        Some(Command::Man) => Man::new(Args::command()).render(&mut stdout())?,
        Some(Command::FenceWatch { folder }) => guard::watch(&folder)?,
        Some(Command::FenceEnforce { folder, user }) => {
            guard::enforce(&folder, SystemdScope::user_if(user))?
        }
    }
    Ok(())
}
