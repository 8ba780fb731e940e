//! Storing which machines have joined, and which of them are control hosts.

use std::net::IpAddr;

use etcd_client::KeyValue;
use fleet_model::{Enrolment, MachineId};

use crate::audit::Audit;
use crate::clock::now;
use crate::error::Error;
use crate::etcd::transaction::{Transaction, WriteOutcome};
use crate::kinds::control::ControlRecord;
use crate::kinds::enrolment::EnrolmentRecord;
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::kind::Kind;

impl Registry {
    /// Stores an enrolment, with the time at which the machine first joined. A renewal has no audit.
    pub async fn enrol(
        &self,
        seen: &Records,
        machine: &MachineId,
        enrolment: &Enrolment,
        audit: Option<&Audit>,
    ) -> Result<(), Error> {
        let joined = match seen.enrolment(machine)? {
            Some(known) => known.joined,
            None => seen.revocations().time_of_joining(machine, enrolment, now()),
        };
        self.store_enrolment(seen, machine, &Enrolment { joined, ..enrolment.clone() }, audit).await
    }

    /// The machine's enrolment, if it has joined.
    pub async fn enrolment_of(&self, machine: &MachineId) -> Result<Option<Enrolment>, Error> {
        self.get::<EnrolmentRecord>(machine).await
    }

    /// Stores `next`, unless the enrolment is no longer `present`.
    pub async fn replace_enrolment(
        &self,
        machine: &MachineId,
        present: &Enrolment,
        next: &Enrolment,
    ) -> Result<WriteOutcome, Error> {
        let stored = self.get_raw::<EnrolmentRecord>(machine).await?;
        let is_present = |kv: &KeyValue| {
            EnrolmentRecord::decode(machine, kv.value()).is_ok_and(|it| it == *present)
        };
        let Some(stored) = stored.filter(is_present) else { return Ok(WriteOutcome::Conflict) };
        let mut txn = self.transaction();
        txn.if_written_at(&EnrolmentRecord::key(machine), stored.mod_revision());
        txn.put::<EnrolmentRecord>(machine, next);
        Ok(self.commit(txn).await?.outcome())
    }

    pub(crate) async fn store_enrolment(
        &self,
        seen: &Records,
        machine: &MachineId,
        enrolment: &Enrolment,
        audit: Option<&Audit>,
    ) -> Result<(), Error> {
        let key = EnrolmentRecord::key(machine);
        let mut txn = self.transaction();
        // A renewal must not bring back a machine that has just been removed.
        if seen.enrolment(machine)?.is_some() {
            txn.if_exists(&key);
        }
        txn.if_not_written_after(&key, seen.revision).put::<EnrolmentRecord>(machine, enrolment);
        if let Some(audit) = audit {
            txn.audit(audit);
        }
        self.commit(txn).await?.outcome().or_contended()
    }

    /// Copies what live machines say of themselves into their enrolments, which describe a machine
    /// once it is down. The leader does this, because a worker may not write its own.
    pub(crate) fn updates_of_enrolments(&self, seen: &Records) -> Vec<Transaction<'_>> {
        let mut updates = Vec::new();
        for (machine, stored) in seen.enrolments() {
            let Some(presence) = seen.presence(machine) else { continue };
            // A control host's address is its etcd member's, which only `fleetd join` may change.
            let worker_address = presence.public_ip.filter(|_| !stored.is_control);
            let current = Enrolment {
                hostname: presence.hostname.clone(),
                address: worker_address.unwrap_or(stored.address),
                feature_level: presence.feature_level,
                ..stored.clone()
            };
            if current != *stored {
                let key = EnrolmentRecord::key(machine);
                let mut txn = self.transaction();
                txn.if_exists(&key).if_not_written_after(&key, seen.revision);
                txn.put::<EnrolmentRecord>(machine, &current);
                updates.push(txn);
            }
        }
        updates
    }

    /// Tells every machine of an etcd member to use, or with `None`, to use it no more.
    pub async fn announce_control(
        &self,
        machine: &MachineId,
        address: Option<IpAddr>,
    ) -> Result<(), Error> {
        let mut txn = self.transaction();
        txn.put_or_delete::<ControlRecord>(machine, address.as_ref());
        self.commit(txn).await.map(drop)
    }
}
