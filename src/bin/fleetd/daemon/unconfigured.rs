//! What a daemon does that has been told of no etcd.
//!
//! Debian starts an etcd on loopback that any local user can write to, and whoever can write to the
//! registry can run anything as root. So such a daemon founds no cluster, and only goes on with one
//! that is there already.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use fleet_link::{SessionState, retry};
use fleet_registry::{Error, Registry};
use tokio::sync::watch;

/// This file says that the local etcd was seen with no cluster. One that turns up later may be
/// anyone's.
const MARKER_FILE: &str = "found-no-cluster";
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Returns once the local etcd is known to hold a cluster, and never if it holds none.
pub async fn wait_for_existing_cluster(
    registry: &Registry,
    persistent_directory: &Path,
    session: &watch::Sender<SessionState>,
) {
    let marker = persistent_directory.join(MARKER_FILE);
    let look_for_cluster = || async {
        if marker.exists() {
            return Ok(false);
        }
        registry.has_cluster().await.inspect_err(|error| fail_session(session, error))
    };
    // Each attempt reports its own error, because the cause may change during one outage.
    let has_cluster = retry::until_ok(retry::every(RETRY_PAUSE), look_for_cluster, |_| {}).await;
    if has_cluster {
        return;
    }
    if let Err(error) = write_marker(persistent_directory) {
        tracing::error!("cannot write {}: {error}", marker.display());
    }
    fail_session(session, &Error::NotConfigured);
    std::future::pending().await
}

fn write_marker(directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    fs::write(directory.join(MARKER_FILE), "")
}

/// Tells the other parts why the machine is not registered, and logs that if it is news.
fn fail_session(session: &watch::Sender<SessionState>, error: &Error) {
    let failed = SessionState::Failed(error.clone().into());
    let previous = session.send_replace(failed.clone());
    if previous != failed {
        tracing::error!("{error}");
    }
}
