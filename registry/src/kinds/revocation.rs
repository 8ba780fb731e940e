//! `revoked/FINGERPRINT`: when a credential or a machine lost its access, in seconds since 1970.

use fleet_model::{Fingerprint, RecordChange, Revocations, Transition};
use fleet_proto::records as pb;

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct RevocationRecord;
register!(RevocationRecord);

impl Kind for RevocationRecord {
    type Id = Fingerprint;
    type Value = u64;
    type Message = pb::Revocation;

    const FOLDER: &'static str = "revoked/";
    const TOPICS: &'static [Topic] = &[Topic::Access];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::Merged { message: "fleet.records.Revocation" };

    fn to_message(at: &Self::Value) -> Self::Message {
        pb::Revocation { at: *at }
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(stored.at)
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Unrelated
    }
}

impl Records {
    pub fn revocations(&self) -> Revocations {
        Revocations(self.table::<RevocationRecord>().iter().map(|(id, at)| (*id, *at)).collect())
    }
}
