//! The arguments of `lint`.

use clap::Args;

use super::common::Format;

/// The arguments of `lint`.
#[derive(Args)]
pub(crate) struct Lint {
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<String>,
    #[command(flatten)]
    pub format: Format,
}
