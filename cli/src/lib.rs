//! fleetctl, the command-line client of fleetd.
//!
//! Commands come in families. The family `moves`, say, has its arguments in `args/moves.rs` and its
//! code in `commands/moves.rs`. Every command reaches the cluster through [`fleet_client::Client`].
//!
//! # Adding a command
//!
//! 1. Write a struct for its arguments in `args/<family>.rs`. Flags that several families share,
//!    such as `--json` and `--timeout`, are in `args/common.rs`.
//! 2. Add a variant to `Command` in `args/mod.rs`. Its doc comment and examples become the help,
//!    the manual page and the completions.
//! 3. Write a function in `commands/<family>.rs` that returns `Result<Exit>`. It prints with `say!`
//!    and `complain!`, and offers `--json` if it reads anything.
//! 4. Call that from the `match` in `commands/mod.rs`.
//! 5. If it needs a new call of the API, add that as `api/src/lib.rs` describes, and a method for it
//!    to `client/src/rpc/`.
//! 6. Update the snapshot of the help with `INSTA_UPDATE=always cargo test --test binaries`, and
//!    describe the command in `docs/reference/fleetctl.md`.
//!
//! # What the commands share
//!
//! | Module | Its job |
//! |---|---|
//! | `argv` | Accepts command lines as fleet's Go parsers did. |
//! | `connect`, `credential`, `openssh` | Turn the global flags into a client. |
//! | `etcd` | Goes straight to etcd, for `--driver=etcd` and `import` alone. |
//! | `input`, `files` | Read unit files and stack files, and read and write other files. |
//! | `lookup` | Finds the machine or unit that a word on the command line names. |
//! | `simulation` | Holds the copy of the cluster that a dry run changes. |
//! | `output`, `terminal` | Print, escape users' text, and set the terminal up. |

mod args;
mod argv;
mod commands;
mod connect;
mod credential;
mod etcd;
mod exit;
mod files;
mod input;
mod lookup;
mod openssh;
mod output;
mod simulation;
mod terminal;

use std::process::ExitCode;

use anyhow::Result;
use clap::FromArgMatches;

use crate::args::Cli;
use crate::exit::Exit;

/// Runs the command that this process's arguments give.
pub fn main() -> ExitCode {
    // Stacks are rendered in a child process, which is this same program.
    if let Some(code) = fleet_render::run_if_child() {
        return code;
    }
    let cli = match parse_command_line() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => {
            output::print_usage_error(&error);
            return Exit::USAGE.into();
        }
        // clap gives `--help` and `--version` as errors too.
        Err(help) => help.exit(),
    };
    match run(&cli) {
        Ok(exit) => exit.into(),
        Err(error) => {
            output::print_error(&error);
            Exit::FAILURE.into()
        }
    }
}

fn parse_command_line() -> Result<Cli, clap::Error> {
    let grammar = argv::grammar();
    let words = argv::normalize(&grammar, std::env::args_os());
    Cli::from_arg_matches(&grammar.try_get_matches_from(words)?)
}

fn run(cli: &Cli) -> Result<Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(commands::run(cli));
    // A read of standard input may still be blocking a thread, which a drop would wait for.
    runtime.shutdown_background();
    result
}
