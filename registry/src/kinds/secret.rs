//! `secret/NAME`: which value of a secret is in force, and how far a new one has got.

use fleet_model::stack::{Secret, Secrets};
use fleet_model::{RecordChange, SecretName, Transition};
use fleet_proto::v1 as pb;

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct SecretRecord;
register!(SecretRecord);

impl Kind for SecretRecord {
    type Id = SecretName;
    type Value = Secret;
    type Message = pb::Secret;

    const FOLDER: &'static str = "secret/";
    const TOPICS: &'static [Topic] = &[Topic::Secrets];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::Replaced { message: "fleet.v1.Secret" };

    fn to_message(secret: &Self::Value) -> Self::Message {
        secret.into()
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(stored.try_into()?)
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::PlanInput
    }
}

impl Records {
    /// The secrets whose records can be read.
    pub fn secrets(&self) -> impl Iterator<Item = (&SecretName, &Secret)> {
        self.table::<SecretRecord>().iter()
    }

    /// A copy of the same.
    pub fn copy_secrets(&self) -> Secrets {
        self.secrets().map(|(name, secret)| (name.clone(), secret.clone())).collect()
    }
}
