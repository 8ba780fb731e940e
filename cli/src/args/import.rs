//! The arguments of `import`.

use clap::Args;

use super::common::Format;

/// The arguments of `import`.
#[derive(Args)]
pub(crate) struct Import {
    /// The etcd that fleet used, or a file of its answer to /v2/keys/PREFIX?recursive=true
    #[arg(long, value_name = "URL|FILE", default_value = "http://127.0.0.1:2379")]
    pub from: String,
    /// Say what would be imported, and store nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub format: Format,
}
