//! What the machine knows of the registry's past, kept where a reboot does not erase it.
//!
//! Without it, a host that rebooted after etcd was rewound would obey the older state.

use std::convert::Infallible;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fleet_link::ClusterId;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::disk::{DiskError, OnDisk};
use crate::store::{Store, read_versioned, write_versioned};
use fleet_link::Progress;

const FILE: &str = "last-orders";
/// A machine that is given many orders syncs its disk no more often than this.
const LEAST_INTERVAL: Duration = Duration::from_secs(1);

/// This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LastOrders {
    pub cluster: Option<String>,
    pub progress: Progress,
}

/// Gives a store that a reboot has emptied what the last boot knew.
pub(crate) fn restore(folder: &Path, store: &Store) -> Result<(), DiskError> {
    if store.cluster()?.is_some() {
        return Ok(());
    }
    let LastOrders { cluster: Some(cluster), progress } = read_versioned(&folder.join(FILE))?
    else {
        return Ok(());
    };
    store.set_progress(&progress)?;
    store.set_cluster(&ClusterId(cluster))
}

/// Saves each change. It has a task of its own, so that a slow disk holds up no unit.
pub(crate) async fn keep_saving(
    folder: PathBuf,
    mut latest: watch::Receiver<LastOrders>,
) -> Infallible {
    let mut saved = LastOrders::default();
    loop {
        let Ok(next) = latest.wait_for(|next| *next != saved).await.map(|next| next.clone()) else {
            return std::future::pending().await;
        };
        saved = next.clone();
        let folder = folder.clone();
        match tokio::task::spawn_blocking(move || save(&folder, &next)).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::error!("{error}; a reboot may hide a rewind of etcd"),
            Err(error) => tracing::error!("the last orders were not saved: {error}"),
        }
        // The pause ends early for a rewind, which must be on disk before the host can go down.
        let rewind = latest.wait_for(|next| next.progress.rewound != saved.progress.rewound);
        drop(timeout(LEAST_INTERVAL, rewind).await);
    }
}

fn save(folder: &Path, orders: &LastOrders) -> Result<(), DiskError> {
    let (draft, path) = (folder.join(format!("{FILE}.new")), folder.join(FILE));
    let sync = |path: &Path| File::open(path).and_then(|file| file.sync_all()).to("sync", path);
    write_versioned(&draft, orders)?;
    sync(&draft)?;
    std::fs::rename(&draft, &path).to("write", &path)?;
    sync(folder)
}
