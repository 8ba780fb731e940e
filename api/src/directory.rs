//! Who has joined the cluster, as a control host keeps it in memory to answer workers.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::net::IpAddr;

use fleet_model::{Enrolment, MachineId};
use fleet_registry::{Records, Registry, Scope};
use tokio::sync::watch;

/// It is empty until it has been read, and may lag behind etcd.
#[derive(Default)]
pub(crate) struct Directory {
    /// The public key of each machine that has joined.
    pub keys: BTreeMap<MachineId, Vec<u8>>,
    /// Whether every control host, alive or not, has a fleetd that can serve workers.
    pub all_hosts_serve_workers: bool,
    /// The addresses of the control hosts.
    pub controls: BTreeSet<IpAddr>,
    /// Whether it is no longer kept up to date, because the daemon has reloaded.
    pub is_abandoned: bool,
}

pub(crate) fn all_hosts_serve_workers(access: &Records) -> bool {
    Enrolment::all_hosts_serve_workers(access.enrolments().map(|(_, enrolment)| enrolment))
}

/// Keeps the directory up to date, until it is dropped.
pub(crate) async fn follow(
    registry: &Registry,
    directory: &watch::Sender<Directory>,
) -> Infallible {
    let _guard = AbandonOnDrop(directory);
    let take_enrolments = |directory: &mut Directory, records: &Records| {
        let keys = records.enrolments().map(|(id, it)| (id.clone(), it.public_key.clone()));
        directory.keys = keys.collect();
        directory.all_hosts_serve_workers = all_hosts_serve_workers(records);
    };
    let take_controls = |directory: &mut Directory, records: &Records| {
        directory.controls = records.controls().map(|(_, address)| address).collect();
    };
    tokio::select! {
        never = follow_scope(registry, Scope::Access, directory, take_enrolments) => never,
        never = follow_scope(registry, Scope::Controls, directory, take_controls) => never,
    }
}

struct AbandonOnDrop<'a>(&'a watch::Sender<Directory>);

impl Drop for AbandonOnDrop<'_> {
    fn drop(&mut self) {
        self.0.send_replace(Directory { is_abandoned: true, ..Directory::default() });
    }
}

async fn follow_scope(
    registry: &Registry,
    scope: Scope,
    directory: &watch::Sender<Directory>,
    take: impl Fn(&mut Directory, &Records),
) -> Infallible {
    let mut cache = registry.watch_cache(scope);
    loop {
        // The heartbeat reports an etcd that cannot be reached, and the cache pauses itself. What is
        // known stands meanwhile, so that a short outage turns no worker away.
        if cache.advance().await.is_ok() {
            directory.send_modify(|directory| take(directory, cache.records()));
        }
    }
}
