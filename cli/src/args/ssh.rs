//! The arguments of `ssh` and `fd-forward`.

use std::path::PathBuf;

use clap::Args;

/// The flag of every command that may log in to a machine.
#[derive(Args)]
pub(crate) struct SshPort {
    /// The machine's SSH port
    #[arg(long, value_name = "PORT", default_value = "22")]
    pub ssh_port: u16,
}

/// The arguments of `ssh`.
#[derive(Args)]
pub(crate) struct Ssh {
    /// A unit or the start of a machine's ID, unless a flag names one, and then the command
    #[arg(value_name = "WORD")]
    pub words: Vec<String>,
    /// The machine, by the start of its ID
    #[arg(long, value_name = "ID", conflicts_with = "unit")]
    pub machine: Option<String>,
    /// The machine of this unit
    #[arg(long)]
    pub unit: Option<String>,
    /// Forward the SSH agent
    #[arg(long, short = 'A')]
    pub forward_agent: bool,
    #[command(flatten)]
    pub port: SshPort,
}

/// The arguments of `fd-forward`.
#[derive(Args)]
pub(crate) struct FdForward {
    pub socket: PathBuf,
}
