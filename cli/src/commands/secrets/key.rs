//! `secret key`, and `rotate secret-key`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use fleet_client::Client;
use fleet_pki::Keyring;

use crate::args::Connection;
use crate::args::secrets::KeyCommand;
use crate::exit::Exit;
use crate::output::{self, complain, say};
use crate::{connect, files};

/// This is room for thousands of keys.
const MAX_KEY_FILE_BYTES: usize = 1024 * 1024;

pub(super) async fn key(connection: &Connection, command: &KeyCommand) -> Result<Exit> {
    let client = || connect::bulk_client(connection);
    match command {
        KeyCommand::Export { file } => export(&client()?, file).await?,
        KeyCommand::Import { file } => {
            client()?.import_secret_keys(read(file)?.expose()).await?;
            say!("Every control host has the keys");
        }
        KeyCommand::Generate => {
            let mut keyring = Keyring::default();
            keyring.add_new_key()?;
            output::print_file(&keyring.expose());
        }
    }
    Ok(Exit::SUCCESS)
}

/// An earlier export is added to and never replaced, as it may be all that opens an old backup.
async fn export(client: &Client, file: &Path) -> Result<()> {
    let mut keyring: Keyring = client.export_secret_keys().await?.parse()?;
    if files::has_contents(file) {
        keyring.merge(&read(file).context("that file is in the way; choose another name")?);
    }
    files::write(file, &keyring.expose())
}

fn read(file: &Path) -> Result<Keyring> {
    let text =
        String::from_utf8_lossy(&files::read_at_most(file, MAX_KEY_FILE_BYTES)?).into_owned();
    let keyring: Keyring = text.parse().with_context(|| file.display().to_string())?;
    ensure!(!keyring.is_empty(), "{} holds no key", file.display());
    Ok(keyring)
}

pub(crate) async fn rotate_key(client: &Client) -> Result<Exit> {
    let rotated = client.rotate_secret_key().await?;
    say!(
        "All secrets are encrypted with the key {} (values encrypted anew: {})",
        rotated.key,
        rotated.values
    );
    complain!("New backups need that key. Save it now, with `fleetctl secret key export FILE`.");
    Ok(Exit::SUCCESS)
}
