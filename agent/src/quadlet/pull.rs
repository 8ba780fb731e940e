//! Pulls an image, and tells which digest its tag has led to.

use std::fs;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fleet_model::{ContentDigest, ImageRef};
use serde_json::json;

use super::error::QuadletError;
use super::podman::{Podman, run};
use crate::inputs::draft::Draft;
use crate::inputs::layout::{Access, Layout};
use crate::storage::disk::DiskContext;

/// Podman keeps the layers that it has, so the next try goes on from there.
const PULL_TIMEOUT: Duration = Duration::from_secs(30 * 60);

const AUTH_FILE: &str = "auth.json";

/// How one unit's image is pulled.
pub(super) struct Puller<'a> {
    pub podman: &'a Podman,
    /// Podman's arguments up to the image, with `image pull` among them.
    pub arguments: Vec<String>,
    pub login: Option<Login>,
}

/// A registry's user and password, in a file that is removed when this is dropped. As an argument,
/// they would show in every user's list of processes.
pub(super) struct Login(Draft);

impl Login {
    pub fn write(layout: &Layout, image: &ImageRef, login: &str) -> Result<Self, QuadletError> {
        let registry = image.registry().ok_or_else(|| QuadletError::ShortName(image.clone()))?;
        let contents = json!({"auths": {registry: {"auth": STANDARD.encode(login)}}});
        let folder = Draft::create(&layout.all_secrets(), Access::Daemon)?;
        fs::write(folder.path().join(AUTH_FILE), contents.to_string())
            .context("write", &layout.all_secrets())?;
        Ok(Self(folder))
    }
}

impl Puller<'_> {
    pub async fn pull(&self, image: &ImageRef) -> Result<(), QuadletError> {
        let mut command = self.podman.command();
        command.args(&self.arguments).args(["--quiet", "--", image.as_str()]);
        if let Some(Login(folder)) = &self.login {
            command.env("REGISTRY_AUTH_FILE", folder.path().join(AUTH_FILE));
        }
        let failure = |complaint| QuadletError::NotPulled { image: image.clone(), complaint };
        let output = run(&mut command, PULL_TIMEOUT).await.map_err(|it| failure(it.to_string()))?;
        if output.status.success() {
            return Ok(());
        }
        // The lines before the last are about Podman's own retries.
        let said = String::from_utf8_lossy(&output.stderr);
        let last = said.lines().last().unwrap_or("Podman has been killed");
        Err(failure(last.trim_start_matches("Error: ").to_owned()))
    }

    /// Pulls the tag, and returns a digest by which any machine can pull the same.
    pub async fn resolve(&self, image: &ImageRef) -> Result<ContentDigest, QuadletError> {
        self.pull(image).await?;
        let format = "--format={{.Digest}}{{range .RepoDigests}} {{.}}{{end}}";
        let printed = self.podman.ask(&["image", "inspect", format, "--", image.as_str()]).await?;
        let candidates = candidates(&printed.unwrap_or_default());
        if let [only] = candidates[..] {
            return Ok(only);
        }
        // The host may also know the image by digests that this registry has never had.
        let mut failure = QuadletError::NoDigest(image.clone());
        for digest in candidates {
            match self.pull(&image.at(digest)).await {
                Ok(()) => return Ok(digest),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

/// The digests that Podman has printed, with the first moved to the end. That one is of this host's
/// architecture alone, and the digest of a list of images serves hosts of every architecture.
fn candidates(printed: &str) -> Vec<ContentDigest> {
    let words = printed.split_whitespace();
    let mut all = words.filter_map(|word| word.rsplit_once("sha256:")?.1.parse().ok());
    let own = all.next();
    let mut candidates: Vec<ContentDigest> = all.filter(|digest| Some(*digest) != own).collect();
    candidates.sort();
    candidates.dedup();
    candidates.extend(own);
    candidates
}
