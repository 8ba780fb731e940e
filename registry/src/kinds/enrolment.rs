//! `enrolled/MACHINE`: a machine that has joined with a token, and its public key.

use fleet_model::{Enrolment, FeatureLevel, MachineId, RecordChange, Transition};
use fleet_proto::{format_optional, parse_optional, records as pb};

use crate::error::Error;
use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct EnrolmentRecord;
register!(EnrolmentRecord);

impl Kind for EnrolmentRecord {
    type Id = MachineId;
    type Value = Enrolment;
    type Message = pb::Enrolment;

    const FOLDER: &'static str = "enrolled/";
    const TOPICS: &'static [Topic] = &[Topic::Access];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::Merged { message: "fleet.records.Enrolment" };

    fn to_message(enrolment: &Self::Value) -> Self::Message {
        pb::Enrolment {
            control: enrolment.is_control,
            public_key: enrolment.public_key.clone(),
            lineage: format_optional(enrolment.lineage),
            address: enrolment.address.to_string(),
            hostname: enrolment.hostname.clone(),
            expires: enrolment.expires,
            joined: enrolment.joined,
            feature_level: enrolment.feature_level.number(),
        }
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(Enrolment {
            is_control: stored.control,
            public_key: stored.public_key,
            lineage: parse_optional(&stored.lineage)?,
            address: stored.address.parse()?,
            hostname: stored.hostname,
            expires: stored.expires,
            joined: stored.joined,
            feature_level: FeatureLevel::from_stored(stored.feature_level),
        })
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Unrelated
    }
}

impl Records {
    pub fn enrolment(&self, machine: &MachineId) -> Result<Option<&Enrolment>, Error> {
        self.table::<EnrolmentRecord>().try_get(machine)
    }

    pub fn enrolments(&self) -> impl Iterator<Item = (&MachineId, &Enrolment)> {
        self.table::<EnrolmentRecord>().iter()
    }
}
