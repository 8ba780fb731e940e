//! Keeping a machine's stored statuses equal to its agent's, writing only what differs.

use std::collections::BTreeMap;
use std::convert::Infallible;

use fleet_model::{MachineId, UnitName, UnitStatus};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::key::{self, Key, Selection};
use crate::mirror::pause_before_retry;
use crate::{Error, Lease, Registry, codec};

pub type Reports = BTreeMap<UnitName, UnitStatus>;

impl Registry {
    /// `None` means that the agent has nothing to say yet, so what is stored stands.
    pub async fn keep_reporting(
        &self,
        machine: &MachineId,
        lease: Lease,
        mut reports: watch::Receiver<Option<Reports>>,
    ) -> Infallible {
        let mut failing = false;
        loop {
            let outcome = self.report_until_resync(machine, lease, &mut reports).await;
            if let Err(error) = &outcome {
                if !failing {
                    tracing::warn!("cannot report the state of units: {error}");
                }
                pause_before_retry().await;
            }
            failing = outcome.is_err();
        }
    }

    async fn report_until_resync(
        &self,
        machine: &MachineId,
        lease: Lease,
        reports: &mut watch::Receiver<Option<Reports>>,
    ) -> Result<(), Error> {
        let resync = Instant::now() + self.resync_interval;
        // `None` is a record that must be written again whatever it says.
        let mut stored = BTreeMap::new();
        let own = vec![Selection::Under(format!("{}{machine}/", key::STATUSES))];
        let mut revision = self
            .list(own, |key, kv| {
                let status =
                    codec::decode_status(kv.value()).ok().filter(|_| kv.lease() == lease.0);
                stored.extend(key.unit().map(|name| (name.clone(), status)));
            })
            .await?;
        let mut registered = self.conditional();
        registered.if_leased_to(&Key::Presence(machine.clone()), lease);
        loop {
            let changes = differences(&stored, reports.borrow_and_update().as_ref());
            let writes = changes.iter().map(|(name, status)| {
                let key = Key::Status(machine.clone(), name.clone());
                let mut txn = self.conditional();
                // A write that timed out must not land on top of a later one.
                txn.if_not_written_after(&key, revision);
                match status {
                    Some(status) => txn.put_leased(&key, codec::encode_status(status), lease),
                    None => txn.delete(&key),
                };
                txn
            });
            let committed = self.commit(&registered, writes.collect()).await?;
            if committed.applied.contains(&false) {
                return Ok(());
            }
            revision = committed.revision.unwrap_or(revision);
            for (name, status) in changes {
                match status {
                    Some(status) => stored.insert(name, Some(status)),
                    None => stored.remove(&name),
                };
            }
            match timeout_at(resync, reports.changed()).await {
                Ok(Ok(())) => {}
                Ok(Err(_agent_has_ended)) => std::future::pending().await,
                Err(_) => return Ok(()),
            }
        }
    }
}

/// The statuses to write, and as `None`, those to delete.
fn differences(
    stored: &BTreeMap<UnitName, Option<UnitStatus>>,
    wanted: Option<&Reports>,
) -> Vec<(UnitName, Option<UnitStatus>)> {
    let Some(wanted) = wanted else { return Vec::new() };
    let changed = wanted
        .iter()
        .filter(|&(name, status)| stored.get(name).and_then(Option::as_ref) != Some(status));
    let gone = stored.keys().filter(|name| !wanted.contains_key(name));
    let changed = changed.map(|(name, status)| (name.clone(), Some(status.clone())));
    changed.chain(gone.map(|name| (name.clone(), None))).collect()
}
