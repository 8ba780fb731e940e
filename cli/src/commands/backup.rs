//! `backup` and `restore`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fleet_client::Client;
use fleet_proto::PIECE_BYTES;
use fleet_proto::v1::{RestorePiece, RestoreResponse};
use serde_json::{Value, json};

use crate::args::backup::{Backup, Restore};
use crate::exit::Exit;
use crate::files;
use crate::output::{complain, format, json, say};

/// Writes a backup, unless the file holds anything but an earlier one of this cluster.
pub(super) async fn backup(client: &Client, args: &Backup) -> Result<Exit> {
    let contents = client.backup().await?;
    if files::has_contents(&args.file) {
        // The key for secrets is often saved beside the backups, and there may be no other copy.
        let old_cluster = cluster_of_file(&args.file).with_context(|| {
            format!("{} is in the way, and is no backup; choose another name", args.file.display())
        })?;
        // After a disaster, a nightly job would put an empty cluster in place of the good one.
        ensure!(
            cluster_of(contents.as_slice()) == Some(old_cluster),
            "{} is a backup of another cluster, or of this one before etcd was emptied; choose another name",
            args.file.display()
        );
    }
    files::write(&args.file, &String::from_utf8(contents)?)?;
    Ok(Exit::SUCCESS)
}

/// The cluster that the file is a backup of, if it is one.
fn cluster_of_file(path: &Path) -> Option<Value> {
    cluster_of(File::open(path).ok()?)
}

/// The cluster's identity, from the first line of a backup.
fn cluster_of(backup: impl Read) -> Option<Value> {
    let mut lines = serde_json::Deserializer::from_reader(backup).into_iter::<Value>();
    let header = lines.next()?.ok()?;
    header.get("cluster").cloned()
}

/// Puts a backup into the cluster, and says what that disturbs and whom it lets in.
pub(super) async fn restore(client: &Client, args: &Restore) -> Result<Exit> {
    let contents = files::read(&args.file)?;
    let pieces = contents.chunks(PIECE_BYTES).map(|data| RestorePiece {
        data: data.into(),
        dry_run: args.dry_run,
        force: args.force,
    });
    let response = client.restore(pieces.collect()).await;
    let response = response.with_context(|| args.file.display().to_string())?;
    if args.format.json {
        json::print(&restore_json(&response));
    } else {
        print_restore(&response, args);
    }
    Ok(Exit::SUCCESS)
}

fn restore_json(response: &RestoreResponse) -> Value {
    json!({
        "created": format::time(response.created),
        "units": response.units,
        "stacks": response.stacks,
        "disturbed": response.disturbed,
        "unheard": response.unheard,
        "readmitted": response.readmitted,
        "stillRevoked": response.still_revoked,
        "disabled": response.disabled,
    "lockedSecrets": response.locked_secrets,
    })
}

fn print_restore(response: &RestoreResponse, args: &Restore) {
    if !args.dry_run && !response.disturbed.is_empty() {
        say!("--force has gone on despite these:");
    }
    for line in &response.disturbed {
        say!("{line}");
    }
    for holder in &response.readmitted {
        complain!(
            "The backup gives access to {holder}. If that was revoked since, revoke it again."
        );
    }
    for holder in &response.still_revoked {
        complain!("The backup has {holder}, which was revoked since and stays so.");
    }
    for name in &response.disabled {
        complain!(
            "This host cannot know whether the credential {name} was revoked since. It is disabled until `fleetctl credential confirm {name}`."
        );
    }
    for name in &response.locked_secrets {
        complain!(
            "This cluster lacks the key of the secret {name}; see `fleetctl secret key import`."
        );
    }
    for id in &response.unheard {
        complain!(
            "Machine {id} has not reported, so what it runs cannot be compared with the backup."
        );
    }
    if args.dry_run && !response.unheard.is_empty() {
        complain!(
            "A real restore first lets machines back in, and then compares what they report."
        );
    }
    let verb = if args.dry_run { "Would restore" } else { "Restored" };
    let created = format::time(response.created);
    say!("{verb} the backup of {created} (units: {}, stacks: {})", response.units, response.stacks);
}
