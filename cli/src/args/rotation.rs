//! The arguments of `rotate`.

use clap::Subcommand;

use super::common::{Format, Wait};

/// The subcommands of `rotate`.
#[derive(Subcommand)]
pub(crate) enum RotateCommand {
    /// Replace the certificate authority and every host's keys, or follow the rotation that is under way
    Ca(Wait),
    /// Say how far the latest rotation has got, and which hosts are behind
    Status(Format),
    /// Encrypt every secret with a new key
    SecretKey,
}
