//! Renders users' templates in a child process, so that none can cost more than an error.
//!
//! Rust aborts a process that overflows its stack or cannot allocate, and it cannot interrupt a
//! thread. So the program runs itself again with a hidden subcommand, and only that process reads
//! the template.
//!
//! `sandbox` runs the process and knows nothing of templates. Each kind of work, such as `stack`,
//! is a module with a subcommand and messages of its own.

pub mod live;
mod sandbox;
pub mod stack;

use std::process::ExitCode;

/// Does the child's work and returns its exit code, if this process was started as the child.
///
/// Every program that renders must call this first in `main`.
pub fn run_if_child() -> Option<ExitCode> {
    let subcommand = std::env::args_os().nth(1)?;
    match subcommand.to_str()? {
        stack::SUBCOMMAND => Some(sandbox::serve(stack::child::answer)),
        live::SUBCOMMAND => Some(sandbox::serve(live::answer)),
        _ => None,
    }
}
