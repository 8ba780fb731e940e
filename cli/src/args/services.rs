//! The arguments of `services`.

use clap::Args;

use super::common::Listing;

/// The arguments of `services`.
#[derive(Args)]
pub(crate) struct Services {
    /// List only this service
    pub name: Option<String>,
    /// Print the listing again whenever it changes. With --json, each is one line
    #[arg(short, long)]
    pub watch: bool,
    #[command(flatten)]
    pub listing: Listing,
}
