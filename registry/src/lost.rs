//! Remembering the machines that the leader has given up.
//!
//! Such a machine may only be cut off, and then it goes on running its globals as they were. A
//! command that changes a global names these machines, as it cannot have reached them.

use std::time::Duration;

use fleet_model::MachineId;

use crate::key::Key;
use crate::{Error, Leadership, Records, codec, now};

/// After this long a machine is taken to be gone for good, so that the list does not only grow.
const REMEMBERED_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);

impl Leadership {
    /// Notes the machines that have just been given up, and forgets those that are back or long gone.
    pub async fn track_lost(&self, seen: &Records, given_up: &[&MachineId]) -> Result<(), Error> {
        let mut writes = Vec::new();
        for (machine, entry) in &seen.losses {
            let is_long_gone = now().saturating_sub(entry.value) > REMEMBERED_FOR.as_secs();
            if (seen.is_alive(machine) || is_long_gone) && !given_up.contains(&machine) {
                let key = Key::Lost(machine.clone());
                let mut txn = self.registry.conditional();
                txn.if_written_at(&key, entry.modified).delete(&key);
                writes.push(txn);
            }
        }
        for &machine in given_up {
            let mut txn = self.registry.conditional();
            txn.put(&Key::Lost(machine.clone()), codec::encode_lost(now()));
            writes.push(txn);
        }
        match self.registry.commit(&self.while_leading(), writes).await {
            // A full etcd refuses this, and must not keep the leader from withdrawing units.
            Err(Error::Refused(why)) => {
                tracing::warn!("cannot note which machines are lost: {why}")
            }
            outcome => _ = outcome?,
        }
        Ok(())
    }
}
