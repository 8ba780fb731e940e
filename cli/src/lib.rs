//! fleetctl.

mod args;
mod client;
mod commands;
mod output;
mod sources;
mod wait;

use std::process::ExitCode;

use clap::Parser;

use crate::args::Cli;
use crate::output::complain;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(commands::run(cli))) {
        Ok(code) => code,
        Err(error) => {
            complain!("Error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
