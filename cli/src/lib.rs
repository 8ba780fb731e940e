//! fleetctl.

mod args;
mod argv;
mod client;
mod commands;
mod connect;
mod credential;
mod files;
mod openssh;
mod output;
mod sources;
mod stack_file;
mod ui;
mod wait;
mod what_if;

use std::process::ExitCode;

use clap::FromArgMatches;

use crate::args::Cli;

pub fn main() -> ExitCode {
    if let Some(code) = fleet_render::run_if_child() {
        return code;
    }
    let grammar = argv::grammar();
    let words = argv::normalize(&grammar, std::env::args_os());
    let parsed = grammar.try_get_matches_from(words);
    let cli = match parsed.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => {
            output::print_usage_error(&error);
            return commands::WRONG_COMMAND_LINE.into();
        }
        Err(help) => help.exit(),
    };
    let outcome =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map(|runtime| {
            let outcome = runtime.block_on(commands::run(cli));
            // A read of standard input may still be blocking a thread.
            runtime.shutdown_background();
            outcome
        });
    outcome.map_err(Into::into).flatten().unwrap_or_else(|error| {
        output::print_failure(&error);
        ExitCode::FAILURE
    })
}
