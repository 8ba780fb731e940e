//! Storing what operators decide about machines.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{Liveness, MachineId, MachineSettings};

use crate::error::Error;
use crate::etcd::transaction::WriteOutcome;
use crate::kinds::control::ControlRecord;
use crate::kinds::enrolment::EnrolmentRecord;
use crate::kinds::lost::LostRecord;
use crate::kinds::machine_settings::SettingsRecord;
use crate::kinds::presence::PresenceRecord;
use crate::kinds::roster::RosterRecord;
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::catalog;
use crate::schema::kind::Kind;

impl Registry {
    /// Stores each machine's settings, unless those have changed since `seen`. It is a conflict if
    /// that is so for any machine, though the others' are stored.
    pub async fn store_settings(
        &self,
        seen: &Records,
        settings: &BTreeMap<MachineId, MachineSettings>,
    ) -> Result<WriteOutcome, Error> {
        self.ensure_cluster(seen).await?;
        let mut writes = Vec::new();
        for (machine, settings) in settings {
            if seen.settings(machine) != Some(settings) {
                let mut txn = self.transaction();
                txn.if_not_written_after(&SettingsRecord::key(machine), seen.revision);
                txn.put::<SettingsRecord>(machine, settings);
                writes.push(txn);
            }
        }
        Ok(self.commit_each(writes).await?.outcome())
    }

    /// Has the leader wait for those of the machines that are not alive, as after a mass loss, so
    /// that their units are not started elsewhere at once.
    pub(crate) async fn await_machines(&self, machines: BTreeSet<&MachineId>) -> Result<(), Error> {
        let mut writes = Vec::new();
        for machine in machines {
            let mut txn = self.transaction();
            txn.if_absent(&PresenceRecord::key(machine))
                .put::<RosterRecord>(machine, &Liveness::Held);
            writes.push(txn);
        }
        self.commit_each(writes).await.map(drop)
    }

    /// Deletes every record of a machine but its assignments, which the leader withdraws. Its
    /// session is left to end by itself, because the fence's timing rests on that.
    pub async fn forget_machine(&self, machine: &MachineId) -> Result<(), Error> {
        let mut txn = self.transaction();
        txn.delete(&PresenceRecord::key(machine));
        txn.delete(&RosterRecord::key(machine));
        txn.delete(&LostRecord::key(machine));
        txn.delete(&SettingsRecord::key(machine));
        txn.delete(&EnrolmentRecord::key(machine));
        txn.delete(&ControlRecord::key(machine));
        for reports in catalog::reported_by(machine) {
            txn.delete_all(&reports);
        }
        self.commit(txn).await.map(drop)
    }
}
