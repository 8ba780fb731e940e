//! The arguments of `artifact`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use fleet_model::FilePath;

use super::common::Format;

/// The subcommands of `artifact`.
#[derive(Subcommand)]
pub(crate) enum ArtifactCommand {
    /// Download a URL here, and print the Artifact= option with its digest
    Pin(Pin),
}

/// The arguments of `artifact pin`.
#[derive(Args)]
pub(crate) struct Pin {
    pub url: String,
    /// The name that it arrives under, if that is not the last part of the URL
    #[arg(long)]
    pub name: Option<FilePath>,
    /// A file that holds the value of the Authorization header, or - for standard input
    #[arg(long, value_name = "FILE")]
    pub authorization_file: Option<PathBuf>,
    #[command(flatten)]
    pub format: Format,
}
