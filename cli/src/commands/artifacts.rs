//! `artifact`.

use anyhow::{Context, Result};
use fleet_model::{Artifact, ContentDigest, MAX_SECRET_BYTES, SecretValue};
use serde_json::json;

use crate::args::artifacts::{ArtifactCommand, Pin};
use crate::exit::Exit;
use crate::files;
use crate::output::{Spinner, json, say};

/// Runs a subcommand of `artifact`.
pub(super) async fn artifact(command: &ArtifactCommand) -> Result<Exit> {
    match command {
        ArtifactCommand::Pin(args) => pin(args).await,
    }
}

async fn pin(args: &Pin) -> Result<Exit> {
    // A URL that no unit could name is refused before it is downloaded.
    let words = [args.url.clone(), format!("sha256={}", ContentDigest::default())];
    let artifact = Artifact::from_words(&words).context("this URL cannot be an artifact")?;
    let authorization = read_authorization(args)?;

    let name = artifact.describe();
    let download = move || {
        let spinner = Spinner::start();
        let show = |progress| spinner.set_message(&format!("downloading {progress}"));
        fleet_artifact::download(
            &artifact.url,
            authorization.as_deref(),
            u64::MAX,
            std::io::sink(),
            show,
        )
    };
    let digest = tokio::task::spawn_blocking(download).await?.context(name)?;

    if args.format.json {
        json::print(&json!({"url": args.url, "sha256": digest}));
    } else {
        say!("Artifact={} sha256={digest}", args.url);
    }
    Ok(Exit::SUCCESS)
}

/// The file is read as a host reads a secret, so one file serves for both.
fn read_authorization(args: &Pin) -> Result<Option<String>> {
    let Some(path) = &args.authorization_file else { return Ok(None) };
    let value = SecretValue::new(files::read_at_most(path, MAX_SECRET_BYTES)?);
    let text =
        value.expose_as_text().with_context(|| format!("{} is not plain text", path.display()))?;
    Ok(Some(text.to_owned()))
}
