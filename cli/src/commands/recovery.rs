//! backup, restore, accept-rewind and reclaim-space.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fleet_proto::PIECE_BYTES;
use fleet_proto::v1 as pb;
use serde_json::{Value, json};

use crate::args::Restore;
use crate::client::Client;
use crate::files;
use crate::output::{self, complain, json, say};

fn cluster_of(backup: impl Read) -> Option<Value> {
    let mut lines = serde_json::Deserializer::from_reader(backup).into_iter::<Value>();
    lines.next()?.ok()?.get("cluster").cloned()
}

pub(crate) async fn backup(client: &Client, file: &Path) -> Result<bool> {
    let mut pieces = client.call(client.api().backup(pb::BackupRequest {})).await?;
    let mut bytes = Vec::new();
    while let Some(piece) = client.next_if_any(&mut pieces).await? {
        bytes.extend(piece.data);
    }
    // After a disaster, a nightly job would put an empty cluster in place of the good one.
    let old = std::fs::metadata(file)
        .is_ok_and(|old| old.is_file())
        .then(|| File::open(file).ok())
        .flatten();
    let is_of_another =
        old.and_then(cluster_of).is_some_and(|old| Some(old) != cluster_of(&bytes[..]));
    ensure!(
        !is_of_another,
        "{} is a backup of another cluster, or of this one before etcd was emptied; choose another name",
        file.display()
    );
    files::write(file, &String::from_utf8(bytes)?)?;
    Ok(true)
}

pub(crate) async fn restore(client: &Client, args: &Restore) -> Result<bool> {
    let (bytes, &Restore { dry_run, force, .. }) = (files::read(&args.file)?, args);
    let pieces: Vec<_> = bytes
        .chunks(PIECE_BYTES)
        .map(|data| pb::RestorePiece { data: data.into(), dry_run, force })
        .collect();
    let answer = client.call(client.api().restore(futures_util::stream::iter(pieces))).await;
    let pb::RestoreResponse {
        created,
        units,
        stacks,
        disturbed,
        unheard,
        readmitted,
        still_revoked,
        disabled,
    } = answer.with_context(|| args.file.display().to_string())?;
    let created = output::time(created);
    if args.format.json {
        json::print(&json!({
            "created": created,
            "units": units,
            "stacks": stacks,
            "disturbed": disturbed,
            "unheard": unheard,
            "readmitted": readmitted,
            "stillRevoked": still_revoked,
            "disabled": disabled,
        }));
        return Ok(true);
    }
    if !dry_run && !disturbed.is_empty() {
        say!("--force has gone on despite these:");
    }
    disturbed.iter().for_each(|line| say!("{line}"));
    for holder in readmitted {
        complain!(
            "The backup gives access to {holder}. If that was revoked since, revoke it again."
        );
    }
    for holder in still_revoked {
        complain!("The backup has {holder}, which was revoked since and stays so.");
    }
    for name in disabled {
        complain!(
            "This host cannot know whether the credential {name} was revoked since. It is disabled until `fleetctl credential confirm {name}`."
        );
    }
    for id in &unheard {
        complain!(
            "Machine {id} has not reported, so what it runs cannot be compared with the backup."
        );
    }
    if dry_run && !unheard.is_empty() {
        complain!(
            "A real restore first lets machines back in, and then compares what they report."
        );
    }
    say!(
        "{} the backup of {created} (units: {units}, stacks: {stacks})",
        if dry_run { "Would restore" } else { "Restored" }
    );
    Ok(true)
}

pub(crate) async fn accept_rewind(client: &Client) -> Result<bool> {
    let machines =
        client.call(client.api().accept_rewind(pb::AcceptRewindRequest {})).await?.machines;
    if machines.is_empty() {
        say!("No machine has found etcd rewound");
    }
    machines.iter().for_each(|id| say!("Machine {id} will follow etcd as it is"));
    Ok(true)
}

pub(crate) async fn reclaim_space(client: &Client) -> Result<bool> {
    let answer = client.call(client.api().reclaim_space(pb::ReclaimSpaceRequest {})).await?;
    let mebibytes = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    for member in &answer.members {
        say!(
            "{}: {:.1} MiB, from {:.1} MiB; its quota is {:.1} MiB",
            member.endpoint,
            mebibytes(member.bytes_after),
            mebibytes(member.bytes_before),
            mebibytes(member.quota_bytes)
        );
    }
    answer.problems.iter().for_each(|problem| complain!("{problem}"));
    Ok(answer.problems.is_empty())
}
