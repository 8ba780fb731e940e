//! `artifact`.

use anyhow::{Context, Result};
use fleet_model::{Artifact, ContentDigest, MAX_SECRET_BYTES, SecretValue};
use serde_json::json;

use crate::args::artifacts::{ArtifactCommand, Pin};
use crate::exit::Exit;
use crate::files;
use crate::output::{Spinner, complain, json, say};

/// Runs a subcommand of `artifact`.
pub(super) async fn artifact(command: &ArtifactCommand) -> Result<Exit> {
    match command {
        ArtifactCommand::Pin(args) => pin(args).await,
    }
}

async fn pin(args: &Pin) -> Result<Exit> {
    // A URL that no unit could name is refused before it is downloaded.
    let name_word = args.name.as_ref().map(|name| format!("name={name}"));
    let mut words = vec![args.url.clone(), format!("sha256={}", ContentDigest::default())];
    words.extend(name_word.clone());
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
        let name_word = name_word.map(|word| format!(" {word}")).unwrap_or_default();
        say!("Artifact={} sha256={digest}{name_word}", args.url);
    }
    if args.authorization_file.is_some() {
        complain!("The hosts need the header too: store it as a secret, and add secret=NAME.");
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
