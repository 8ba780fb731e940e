//! The file that holds a credential. This is a stored format.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) struct CredentialFile {
    pub token: String,
    #[serde(default)]
    pub endpoints: Vec<String>,
    /// In PEM.
    pub authority: Option<String>,
}

impl CredentialFile {
    pub fn read(path: &str) -> Result<Self> {
        let text = String::from_utf8_lossy(&crate::files::read(Path::new(path))?).into_owned();
        // The parser's own message may quote the token.
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .ok()
            .with_context(|| format!("{path} is not a file that `fleetctl credential issue` wrote"))
    }
}
