//! The arguments of `ui`.

use clap::Args;

/// The arguments of `ui`.
#[derive(Args)]
pub(crate) struct Ui {
    /// [default: any that is free]
    #[arg(long, default_value = "0", hide_default_value = true)]
    pub port: u16,
    /// Serve nothing, and print a one-time link to the control host's own console
    #[arg(long, conflicts_with = "port")]
    pub link: bool,
}
