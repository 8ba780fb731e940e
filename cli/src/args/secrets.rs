//! The arguments of `secret`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::common::{Listing, Wait};
use super::rollouts::Pacing;

/// The subcommands of `secret`.
#[derive(Subcommand)]
pub(crate) enum SecretCommand {
    /// Store a value, and roll it out to the units that use the secret
    Set(Box<Set>),
    /// List secrets, and what uses them. No command prints a value
    List(Listing),
    /// Delete a secret that no unit uses
    Delete { name: String },
    /// Say which stacks may use a secret. Their deployers may then set it
    Assign {
        name: String,
        /// With none, any unit may use it that is not confined
        #[arg(value_name = "STACK")]
        stacks: Vec<String>,
    },
    /// Look after the key that encrypts secrets. It is in no backup
    #[command(subcommand)]
    Key(KeyCommand),
}

/// The arguments of `secret set`.
#[derive(Args)]
pub(crate) struct Set {
    pub name: String,
    /// The file that holds the value [default: standard input, or a hidden prompt on a terminal]
    pub file: Option<PathBuf>,
    /// Make up a value of 32 letters and digits, which nobody sees
    #[arg(long, conflicts_with = "file")]
    pub generate: bool,
    /// A stack that the secret belongs to. May be repeated
    #[arg(long = "stack", value_name = "NAME")]
    pub stacks: Vec<String>,
    #[command(flatten)]
    pub wait: Wait,
    #[command(flatten)]
    pub pacing: Pacing,
}

/// The subcommands of `secret key`.
#[derive(Subcommand)]
pub(crate) enum KeyCommand {
    /// Write the cluster's keys to a file that only you can read. A restore on new hosts needs it
    Export {
        /// Or - for standard output
        file: PathBuf,
    },
    /// Give every control host the keys from such a file
    Import {
        /// Or - for standard input
        file: PathBuf,
    },
    /// Print a new key, for a cluster that has its own etcd
    Generate,
}
