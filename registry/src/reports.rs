//! Keeping a machine's stored statuses equal to its agent's, writing only what differs.

use std::collections::BTreeMap;
use std::convert::Infallible;

use fleet_model::MachineId;
use tokio::sync::watch;
use tokio::time::timeout_at;

use crate::key::{self, Key, Selection};
use crate::mirror::pause_before_retry;

use crate::{Error, Registry, Reports, SessionId, codec};

fn records(reports: &Reports, machine: &MachineId) -> BTreeMap<Key, Vec<u8>> {
    let statuses = reports.units.iter().map(|(name, status)| {
        (Key::Status(machine.clone(), name.clone()), codec::encode_status(status))
    });
    let vacancy =
        reports.vacated_for.map(|id| (Key::Vacancy(machine.clone()), codec::encode_vacancy(id)));
    let trouble = reports
        .trouble
        .map(|trouble| (Key::Trouble(machine.clone()), codec::encode_trouble(trouble)));
    statuses.chain(vacancy).chain(trouble).collect()
}

pub(crate) fn reported_by(machine: &MachineId) -> [Selection; 3] {
    let [vacancy, trouble] =
        [Key::Vacancy, Key::Trouble].map(|key| Selection::One(key(machine.clone())));
    [Selection::Under(format!("{}{machine}/", key::STATUSES)), vacancy, trouble]
}

impl Registry {
    /// `None` means that the agent has nothing to say yet, so what is stored stands.
    pub async fn keep_reporting(
        &self,
        machine: &MachineId,
        lease: SessionId,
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
        lease: SessionId,
        reports: &mut watch::Receiver<Option<Reports>>,
    ) -> Result<(), Error> {
        let trouble = |reports: &watch::Receiver<Option<Reports>>| {
            reports.borrow().as_ref().and_then(|reports| reports.trouble)
        };
        let (resync, first_trouble) = (self.next_resync(), trouble(reports));
        // `None` is a record that must be written again whatever it says.
        let mut stored = BTreeMap::new();

        let mut revision = self
            .list(reported_by(machine).into(), |key, kv| {
                drop(stored.insert(key, (kv.lease() == lease.0).then(|| kv.value().to_vec())))
            })
            .await?;
        let mut registered = self.conditional();
        registered.if_leased_to(&Key::Presence(machine.clone()), lease);
        loop {
            self.etcd.give_way().await;
            // An etcd that has gone back in time has old reports too.
            if trouble(reports) != first_trouble {
                return Ok(());
            }
            let wanted =
                reports.borrow_and_update().as_ref().map(|reports| records(reports, machine));
            let changes = wanted.map(|wanted| differences(&stored, wanted)).unwrap_or_default();
            let writes = changes.iter().map(|(key, value)| {
                let mut txn = self.conditional();
                // A write that timed out must not land on top of a later one.
                txn.if_not_written_after(key, revision);
                match value {
                    Some(value) => txn.put_leased(key, value.clone(), lease),
                    None => txn.delete(key),
                };
                txn
            });

            let committed = match self.commit(&registered, writes.collect::<Vec<_>>()).await {
                // `destroy` waits for a status to go, and it is how a full etcd gets space back.
                Err(error) if error.is_out_of_space() => {
                    let gone = changes.into_iter().filter(|(_, value)| value.is_none());
                    self.delete_plainly(&gone.map(|(key, _)| key).collect::<Vec<_>>()).await?;
                    return Err(error);
                }
                outcome => outcome?,
            };

            if committed.applied.contains(&false) {
                return Ok(());
            }
            revision = committed.revision.unwrap_or(revision);
            for (key, value) in changes {
                match value {
                    Some(value) => stored.insert(key, Some(value)),
                    None => stored.remove(&key),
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

/// The records to write, and as `None`, those to delete.
fn differences(
    stored: &BTreeMap<Key, Option<Vec<u8>>>,
    wanted: BTreeMap<Key, Vec<u8>>,
) -> Vec<(Key, Option<Vec<u8>>)> {
    let gone = stored.keys().filter(|key| !wanted.contains_key(key));
    let gone: Vec<_> = gone.map(|key| (key.clone(), None)).collect();
    let wanted = wanted.into_iter().map(|(key, value)| (key, Some(value)));
    wanted.filter(|(key, value)| stored.get(key) != Some(value)).chain(gone).collect()
}
