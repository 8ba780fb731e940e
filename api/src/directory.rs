//! Who has joined the cluster, as a control host keeps it in memory to answer workers.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::net::IpAddr;

use fleet_link::retry;
use fleet_model::{Enrolment, MachineId};
use fleet_registry::{CacheUpdate, Records, Registry, Scope};
use tokio::sync::watch;
use tokio::time::Instant;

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
    tokio::select! {
        never = follow_scope(registry, Scope::Access, directory, take_enrolments) => never,
        never = follow_scope(registry, Scope::Controls, directory, take_controls) => never,
    }
}

/// Whether a change to the directory concerns the workers that are connected. Telling them wakes the
/// stream of each, which must not happen every time that another machine joins.
#[derive(PartialEq, Eq)]
enum Concerns {
    Workers,
    Nobody,
}

fn take_enrolments(directory: &mut Directory, records: &Records) -> Concerns {
    directory.all_hosts_serve_workers = all_hosts_serve_workers(records);
    let keys = records.enrolments().map(|(id, it)| (id.clone(), it.public_key.clone()));
    let earlier = std::mem::replace(&mut directory.keys, keys.collect());
    let are_all_kept = earlier.iter().all(|(id, key)| directory.keys.get(id) == Some(key));
    if are_all_kept { Concerns::Nobody } else { Concerns::Workers }
}

fn take_controls(directory: &mut Directory, records: &Records) -> Concerns {
    directory.controls = records.controls().map(|(_, address)| address).collect();
    Concerns::Workers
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
    take: fn(&mut Directory, &Records) -> Concerns,
) -> Infallible {
    let mut cache = registry.watch_cache(scope);
    loop {
        // The heartbeat reports an etcd that cannot be reached, and the cache pauses itself. What is
        // known stands meanwhile, so that a short outage turns no worker away.
        let Ok(update) = cache.advance().await else { continue };
        let began = Instant::now();
        directory.send_if_modified(|directory| {
            // A machine may have joined and been removed again, and never been in the directory.
            take(directory, cache.records()) == Concerns::Workers || update == CacheUpdate::Listed
        });
        retry::pause_after_work(began).await;
    }
}
