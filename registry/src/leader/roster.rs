//! Storing the leader's verdicts on machines that have vanished.

use std::collections::BTreeSet;
use std::time::Duration;

use fleet_model::{Liveness, MachineId};

use crate::clock::now;
use crate::error::Error;
use crate::kinds::lost::LostRecord;
use crate::kinds::roster::RosterRecord;
use crate::leader::election::{Leadership, Stored};
use crate::records::Records;
use crate::schema::kind::Kind;

/// After this long a lost machine is taken to be gone for good, so that the list does not only grow.
const LOSS_REMEMBERED_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// How a change to the roster has ended.
pub struct Amendment {
    pub stored: Stored,
    /// The machines whose entries were left alone, because they had changed meanwhile.
    pub overtaken: BTreeSet<MachineId>,
}

impl Leadership {
    /// Sets roster entries, or with `None` gives the machines up, unless they have just returned.
    pub async fn amend_roster(
        &self,
        seen: &Records,
        changes: &[(MachineId, Option<Liveness>)],
    ) -> Result<Amendment, Error> {
        let mut writes = Vec::new();
        for (machine, liveness) in changes {
            let mut txn = self.registry.transaction();
            txn.if_written_at(
                &RosterRecord::key(machine),
                seen.table::<RosterRecord>().written_at(machine),
            );
            txn.put_or_delete::<RosterRecord>(machine, liveness.as_ref());
            writes.push(txn);
        }
        let committed = self.registry.commit_guarded(&self.while_leading(), writes).await?;
        let outcomes = changes.iter().zip(committed.outcomes);
        let overtaken = outcomes.filter(|(_, outcome)| !outcome.is_stored());
        Ok(Amendment {
            stored: Stored(committed.revision),
            overtaken: overtaken.map(|((machine, _), _)| machine.clone()).collect(),
        })
    }

    /// Notes the machines that have just been given up, and forgets those that are back or long gone.
    pub async fn track_lost(&self, seen: &Records, given_up: &[&MachineId]) -> Result<(), Error> {
        let mut writes = Vec::new();
        for (machine, entry) in &seen.table::<LostRecord>().entries {
            let is_long_gone = now().saturating_sub(entry.value) > LOSS_REMEMBERED_FOR.as_secs();
            if (seen.is_alive(machine) || is_long_gone) && !given_up.contains(&machine) {
                let key = LostRecord::key(machine);
                let mut txn = self.registry.transaction();
                txn.if_written_at(&key, entry.modified).delete(&key);
                writes.push(txn);
            }
        }
        for &machine in given_up {
            let mut txn = self.registry.transaction();
            txn.put::<LostRecord>(machine, &now());
            writes.push(txn);
        }
        match self.registry.commit_guarded(&self.while_leading(), writes).await {
            // A full etcd refuses this, and must not keep the leader from withdrawing units.
            Err(Error::Refused(why)) => {
                tracing::warn!("cannot note which machines are lost: {why}");
                Ok(())
            }
            outcome => outcome.map(drop),
        }
    }
}
