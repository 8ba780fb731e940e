//! Storing a rotation of the certificate authority, and hosts' progress in it.

use fleet_link::SessionId;
use fleet_model::{MachineId, Rotation, RotationProgress, RotationStep};

use crate::audit::Audit;
use crate::error::Error;
use crate::etcd::transaction::WriteOutcome;
use crate::kinds::enrolment::EnrolmentRecord;
use crate::kinds::member_restart::MemberRestartRecord;
use crate::kinds::rotated::RotatedRecord;
use crate::kinds::rotation::RotationRecord;
use crate::kinds::rotation_request::RotationRequestRecord;
use crate::records::Records;
use crate::registry::Registry;
use crate::schema::ids::Singleton;
use crate::schema::kind::Kind;

impl Registry {
    /// It is a conflict if another has been asked for, or has begun, since `seen`.
    pub async fn request_rotation(
        &self,
        seen: &Records,
        audit: &Audit,
    ) -> Result<WriteOutcome, Error> {
        let mut txn = self.transaction();
        txn.if_not_written_after(&RotationRecord::key(&Singleton), seen.revision);
        txn.if_absent(&RotationRequestRecord::key(&Singleton));
        txn.put::<RotationRequestRecord>(&Singleton, &()).audit(audit);
        Ok(self.commit(txn).await?.outcome())
    }

    /// Forgets a control host, and in the same transaction asks for its key to be made useless.
    pub async fn forget_control_host(
        &self,
        machine: &MachineId,
        audit: &Audit,
    ) -> Result<(), Error> {
        let mut txn = self.forgetting(machine, audit);
        txn.put::<RotationRequestRecord>(&Singleton, &());
        self.commit(txn).await.map(drop)
    }

    /// Stores a rotation's next step, or the first of a new one, which answers the request for it.
    pub async fn store_rotation(
        &self,
        seen: &Records,
        rotation: &Rotation,
        audit: &Audit,
    ) -> Result<WriteOutcome, Error> {
        // Each kind of record comes from a watch of its own, and those are not in step with each
        // other. So each is compared with what was seen of that kind, and not with `seen.revision`.
        let mut txn = self.transaction();
        let last_step_at = seen.table::<RotationRecord>().written_at(&Singleton);
        txn.if_written_at(&RotationRecord::key(&Singleton), last_step_at);
        // A host that has just joined has not taken the step that the others have.
        let enrolments = seen.table::<EnrolmentRecord>();
        let last_enrolment_at = enrolments.all_ids().map(|id| enrolments.written_at(id)).max();
        txn.if_none_written_after(&EnrolmentRecord::all(), last_enrolment_at.unwrap_or(0));
        if rotation.position.step == RotationStep::Trust {
            let request = RotationRequestRecord::key(&Singleton);
            let requested_at = seen.table::<RotationRequestRecord>().written_at(&Singleton);
            txn.if_written_at(&request, requested_at).delete(&request);
        }
        txn.put::<RotationRecord>(&Singleton, rotation).audit(audit);
        Ok(self.commit(txn).await?.outcome())
    }

    /// Stores what a host says of its part, unless that is stored already or the host is removed.
    pub async fn store_rotation_progress(
        &self,
        machine: &MachineId,
        progress: &RotationProgress,
    ) -> Result<(), Error> {
        let stored = self.get_raw::<RotatedRecord>(machine).await?;
        if stored.is_some_and(|kv| kv.value() == RotatedRecord::encode(progress)) {
            return Ok(());
        }
        let mut txn = self.transaction();
        txn.if_exists(&EnrolmentRecord::key(machine)).put::<RotatedRecord>(machine, progress);
        self.commit(txn).await.map(drop)
    }

    /// Takes the turn to restart an etcd member, and says whether this session has it.
    pub async fn claim_member_restart(&self, session: SessionId) -> Result<bool, Error> {
        let mut txn = self.transaction();
        txn.if_absent(&MemberRestartRecord::key(&Singleton));
        txn.put_in_session::<MemberRestartRecord>(&Singleton, &(), session);
        if self.commit(txn).await?.outcome().is_stored() {
            return Ok(true);
        }
        let holder = self.get_raw::<MemberRestartRecord>(&Singleton).await?;
        Ok(holder.is_some_and(|kv| kv.lease() == session.0))
    }

    pub async fn release_member_restart(&self, session: SessionId) -> Result<(), Error> {
        let key = MemberRestartRecord::key(&Singleton);
        let mut txn = self.transaction();
        txn.if_in_session(&key, session).delete(&key);
        self.commit(txn).await.map(drop)
    }
}
