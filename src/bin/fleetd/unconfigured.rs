//! What a daemon does that has been told of no etcd.
//!
//! Debian starts an etcd on loopback that any local user can write to, and whoever can write to the
//! registry can run anything as root. So such a daemon founds no cluster, and only goes on with one
//! that is there already.

use std::path::Path;
use std::time::Duration;

use fleet_link::SessionState;
use fleet_registry::{Error, Registry};
use tokio::sync::watch;

/// It says that the local etcd was seen with no cluster. One that turns up later may be anyone's.
const FOUND_NO_CLUSTER: &str = "found-no-cluster";
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Returns once the local etcd is known to hold a cluster, and never if it holds none.
pub async fn await_existing_cluster(
    registry: &Registry,
    lasting_directory: &Path,
    standing: &watch::Sender<SessionState>,
) {
    let mark = lasting_directory.join(FOUND_NO_CLUSTER);
    while !mark.exists() {
        match registry.has_cluster().await {
            Ok(true) => return,
            Ok(false) => break,
            Err(error) => report(standing, error),
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    let written =
        std::fs::create_dir_all(lasting_directory).and_then(|()| std::fs::write(&mark, ""));
    if let Err(error) = written {
        tracing::error!("cannot write {}: {error}", mark.display());
    }
    report(standing, Error::NotConfigured);
    std::future::pending().await
}

fn report(standing: &watch::Sender<SessionState>, error: Error) {
    let outside = SessionState::Failed(error.clone().into());
    if standing.send_replace(outside.clone()) != outside {
        tracing::error!("{error}");
    }
}
