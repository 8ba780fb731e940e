//! Where the machine's last assignments came from, kept where a reboot does not erase it.
//!
//! Without this, a host that rebooted after etcd was rewound would obey the older state.

use std::convert::Infallible;

use std::path::{Path, PathBuf};
use std::time::Duration;

use fleet_link::{ClusterId, Progress};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::sleep;

use super::disk::DiskError;
use super::state_store::StateStore;
use super::versioned;

/// The file's name in the lasting directory. Earlier and later daemons use it too.
const FILE_NAME: &str = "last-orders";
/// A machine whose assignments change often syncs its disk no more often than this.
const MIN_SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// A copy of the state store's cluster and progress. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LastAssignments {
    pub cluster: Option<String>,
    pub progress: Progress,
}

/// Gives a store that a reboot has emptied what the last boot knew.
pub(crate) fn restore(folder: &Path, store: &StateStore) -> Result<(), DiskError> {
    if store.cluster()?.is_some() {
        return Ok(());
    }
    let saved: LastAssignments = versioned::read(&folder.join(FILE_NAME))?;
    let Some(cluster) = saved.cluster else { return Ok(()) };
    // The cluster comes last, because it marks the store as restored.
    store.set_progress(&saved.progress)?;
    store.set_cluster(&ClusterId(cluster))
}

/// Saves each change. This runs as a task of its own, so that a slow disk holds up no unit.
pub(crate) async fn keep_saving(
    folder: PathBuf,
    mut latest: watch::Receiver<LastAssignments>,
) -> Infallible {
    let mut saved = LastAssignments::default();
    loop {
        let change = latest.wait_for(|next| *next != saved).await.map(|next| next.clone());
        let Ok(next) = change else {
            // The agent has gone, and this task is about to be dropped.
            return std::future::pending().await;
        };
        saved = next.clone();

        let path = folder.join(FILE_NAME);
        match tokio::task::spawn_blocking(move || versioned::write_lasting(&path, &next)).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::error!("{error}; a reboot may hide a rewind of etcd"),
            Err(error) => tracing::error!("the last assignments were not saved: {error}"),
        }

        // The pause ends early for a rewind, which must be on disk before the host can go down.
        tokio::select! {
            () = sleep(MIN_SAVE_INTERVAL) => {}
            _ = latest.wait_for(|next| next.progress.rewound != saved.progress.rewound) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_saved_is_restored_into_an_empty_store() {
        let dir = tempfile::tempdir().unwrap();
        let lasting = dir.path().join("lasting");
        let progress = Progress { rewound: true, ..Progress::default() };
        let last = LastAssignments { cluster: Some("c".into()), progress: progress.clone() };
        versioned::write_lasting(&lasting.join(FILE_NAME), &last).unwrap();
        assert!(lasting.join("last-orders").is_file());

        let store = StateStore::open(&dir.path().join("state")).unwrap();
        restore(&lasting, &store).unwrap();
        assert_eq!(store.cluster().unwrap(), Some(ClusterId("c".into())));
        assert_eq!(store.progress().unwrap(), progress);
    }
}
