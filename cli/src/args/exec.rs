//! The arguments of `exec`.

use clap::Args;

/// The arguments of `exec`.
#[derive(Args)]
pub(crate) struct Exec {
    /// The unit's name; .service is implied
    pub unit: String,
    /// The program and its arguments. fleetctl's own flags go before it
    #[arg(required = true)]
    pub command: Vec<String>,
    /// For a global: a hostname, an ID or the start of one
    #[arg(long)]
    pub machine: Option<String>,
    /// Give the command no terminal, though fleetctl has one
    #[arg(long)]
    pub no_tty: bool,
}
