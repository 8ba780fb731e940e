//! The machine's cache of artifacts. Units that need the same one share one download.
//!
//! An entry is used as soon as it is whole, and is flushed to the disk afterwards. Until then its mark
//! holds the boot ID, so an entry that a power cut may have damaged is fetched again.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use fleet_artifact::child::fetch_in_child;
use fleet_artifact::{FetchError, Progress};
use fleet_model::Artifact;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use tokio::sync::watch;

use super::draft::Draft;
use super::layout::{Access, Layout};
use crate::storage::disk::{DiskContext, DiskError, kernel_id, log_failure, write_durably};

const TREE: &str = "tree";
const MARK: &str = "whole";
const FLUSHED: &str = "flushed";

type Fetching = BoxFuture<'static, Result<(), FetchError>>;

/// The downloads that are under way, by the paths of their entries. One ends when no unit waits for it.
#[derive(Default)]
pub(super) struct Downloads(Mutex<HashMap<PathBuf, Download>>);

struct Download {
    outcome: WeakShared<Fetching>,
    progress: watch::Receiver<Progress>,
}

/// Where the artifact's files are, once it is cached.
pub(super) fn tree_of(layout: &Layout, artifact: &Artifact) -> PathBuf {
    layout.artifact(artifact).join(TREE)
}

pub(super) fn is_cached(layout: &Layout, artifact: &Artifact) -> bool {
    let Ok(mark) = fs::read_to_string(layout.artifact(artifact).join(MARK)) else { return false };
    let is_intact = mark == FLUSHED || kernel_id("boot_id").is_ok_and(|boot| mark == boot);
    is_intact && tree_of(layout, artifact).is_dir()
}

impl Downloads {
    /// Returns once the artifact is in the cache.
    pub async fn fetch(
        &self,
        layout: &Layout,
        artifact: &Artifact,
        authorization: Option<String>,
        on_progress: impl Fn(Progress),
    ) -> Result<(), FetchError> {
        let (mut outcome, mut progress) = self.join_or_begin(layout, artifact, authorization);
        loop {
            tokio::select! {
                outcome = &mut outcome => return outcome,
                Ok(()) = progress.changed() => on_progress(*progress.borrow_and_update()),
            }
        }
    }

    fn join_or_begin(
        &self,
        layout: &Layout,
        artifact: &Artifact,
        authorization: Option<String>,
    ) -> (Shared<Fetching>, watch::Receiver<Progress>) {
        let mut downloads = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        downloads
            .retain(|_, it| it.outcome.upgrade().is_some_and(|shared| shared.peek().is_none()));
        let entry = layout.artifact(artifact);
        if let Some(Download { outcome, progress }) = downloads.get(&entry)
            && let Some(outcome) = outcome.upgrade()
        {
            return (outcome, progress.clone());
        }

        let (sender, progress) = watch::channel(Progress::default());
        let shared =
            download(layout.clone(), artifact.clone(), authorization, sender).boxed().shared();
        if let Some(outcome) = shared.downgrade() {
            downloads.insert(entry, Download { outcome, progress: progress.clone() });
        }
        (shared, progress)
    }
}

async fn download(
    layout: Layout,
    artifact: Artifact,
    authorization: Option<String>,
    progress: watch::Sender<Progress>,
) -> Result<(), FetchError> {
    // Another unit's download may have ended since this one last looked.
    if is_cached(&layout, &artifact) {
        return Ok(());
    }
    let of_disk = |error: DiskError| FetchError::Disk(error.to_string());
    let draft = Draft::create(&layout.artifacts(), Access::Daemon).map_err(of_disk)?;
    let tell = |latest| progress.send_modify(|told| *told = latest);
    fetch_in_child(&artifact, authorization.as_deref(), &draft.path().join(TREE), tell).await?;

    let entry = layout.artifact(&artifact);
    publish(draft, &entry).map_err(of_disk)?;
    flush_in_background(entry).map_err(of_disk)
}

fn publish(draft: Draft, entry: &Path) -> Result<(), DiskError> {
    fs::write(draft.path().join(MARK), kernel_id("boot_id")?).context("write", entry)?;
    draft.keep_as(entry)
}

pub(super) fn needs_flush(layout: &Layout, artifact: &Artifact) -> bool {
    let mark = fs::read_to_string(layout.artifact(artifact).join(MARK));
    mark.is_ok_and(|mark| mark != FLUSHED) && is_cached(layout, artifact)
}

/// A thread of the runtime's would hold up the daemon's exit for as long as the disk takes.
pub(super) fn flush_in_background(entry: PathBuf) -> Result<(), DiskError> {
    let path = entry.clone();
    let spawned = std::thread::Builder::new().spawn(move || log_failure(flush(&entry)));
    spawned.map(drop).context("flush", &path)
}

fn flush(entry: &Path) -> Result<(), DiskError> {
    fleet_artifact::write_back_slowly(entry).context("flush", entry)?;
    let sync = |folder| Ok(nix::unistd::syncfs(folder)?);
    File::open(entry).and_then(sync).context("flush", entry)?;
    write_durably(&entry.join(MARK), FLUSHED.as_bytes())
}
