//! Storing what operators decide about machines.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{Liveness, MachineId, MachineSettings};

use crate::audit::{Audit, Subject};
use crate::error::Error;
use crate::etcd::transaction::{Transaction, WriteOutcome};
use crate::kinds::control::ControlRecord;
use crate::kinds::enrolment::EnrolmentRecord;
use crate::kinds::lost::LostRecord;
use crate::kinds::machine_settings::SettingsRecord;
use crate::kinds::presence::PresenceRecord;
use crate::kinds::roster::RosterRecord;
use crate::kinds::rotated::RotatedRecord;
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
        audit: &Audit,
    ) -> Result<WriteOutcome, Error> {
        self.ensure_cluster(seen).await?;
        let mut writes = Vec::new();
        for (machine, settings) in settings {
            if seen.settings(machine) != Some(settings) {
                let mut txn = self.transaction();
                txn.if_not_written_after(&SettingsRecord::key(machine), seen.revision);
                txn.put::<SettingsRecord>(machine, settings);
                writes.push((Subject::Machine(machine), txn));
            }
        }
        let outcomes = self.commit_audited(&self.transaction(), writes, audit).await?;
        Ok(WriteOutcome::stored_if(!outcomes.contains(&WriteOutcome::Conflict)))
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
    pub async fn forget_machine(&self, machine: &MachineId, audit: &Audit) -> Result<(), Error> {
        self.commit(self.forgetting(machine, audit)).await.map(drop)
    }

    pub(super) fn forgetting(&self, machine: &MachineId, audit: &Audit) -> Transaction<'_> {
        let mut txn = self.transaction();
        txn.audit(audit);
        txn.delete(&PresenceRecord::key(machine));
        txn.delete(&RosterRecord::key(machine));
        txn.delete(&LostRecord::key(machine));
        txn.delete(&SettingsRecord::key(machine));
        txn.delete(&EnrolmentRecord::key(machine));
        txn.delete(&ControlRecord::key(machine));
        txn.delete(&RotatedRecord::key(machine));
        for reports in catalog::reported_by(machine) {
            txn.delete_all(&reports);
        }
        txn
    }
}
