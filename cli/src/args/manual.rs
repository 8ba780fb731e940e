//! The arguments of `completions` and `man`.

use std::path::PathBuf;

use clap::Args;
use clap_complete::Shell;

/// The arguments of `completions`.
#[derive(Args)]
pub(crate) struct Completions {
    pub shell: Shell,
}

/// The arguments of `man`.
#[derive(Args)]
pub(crate) struct Man {
    pub folder: PathBuf,
}
