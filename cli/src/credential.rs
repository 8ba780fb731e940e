//! The file that `credential issue` writes and `--credential` reads. This is a stored format.

use std::path::Path;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use crate::files;

/// A credential, with all that is needed to use it.
#[derive(Serialize, Deserialize)]
pub(crate) struct CredentialFile {
    /// The secret that is sent with each request.
    pub token: String,
    /// The control hosts' URLs. There are none unless `fleetd init` made the cluster.
    #[serde(default)]
    pub endpoints: Vec<String>,
    /// The cluster's certificate authority, in PEM.
    pub authority: Option<String>,
}

impl CredentialFile {
    /// Reads the file. Some editors begin one with a byte order mark, which is skipped.
    pub fn read(path: &str) -> Result<Self> {
        let bytes = files::read(Path::new(path))?;
        let text = String::from_utf8_lossy(&bytes);
        // The parser's error is left out on purpose, as it may quote the token.
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|_| anyhow!("{path} is not a file that `fleetctl credential issue` wrote"))
    }

    /// Writes the file so that only its owner can read it.
    pub fn write(&self, path: &Path) -> Result<()> {
        let json = serde_json::to_string_pretty(self)?;
        files::write(path, &(json + "\n"))
    }
}
