//! `credential/NAME`: the hash and the role of a token.

use fleet_model::{Credential, CredentialName, RecordChange, Transition};
use fleet_proto::{ROLES, decode_grants, encode_grants, meaning, number, records as pb};

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct CredentialRecord;
register!(CredentialRecord);

impl Kind for CredentialRecord {
    type Id = CredentialName;
    type Value = Credential;
    type Message = pb::Credential;

    const FOLDER: &'static str = "credential/";
    const TOPICS: &'static [Topic] = &[Topic::Credentials, Topic::Access];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::Merged { message: "fleet.records.Credential" };

    fn to_message(credential: &Self::Value) -> Self::Message {
        pb::Credential {
            role: number(&ROLES, credential.role),
            hash: credential.hash.clone(),
            created: credential.created,
            expires: credential.expires,
            disabled: credential.is_disabled,
            metadata: credential.metadata.clone(),
            grants: encode_grants(&credential.grants),
            team: credential.team.as_ref().map(Into::into),
        }
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(Credential {
            role: meaning(&ROLES, stored.role)?,
            hash: stored.hash,
            created: stored.created,
            expires: stored.expires,
            is_disabled: stored.disabled,
            metadata: stored.metadata,
            grants: decode_grants(&stored.grants)?,
            team: stored.team.map(TryInto::try_into).transpose()?,
        })
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Unrelated
    }
}

impl Records {
    pub fn credentials(&self) -> impl Iterator<Item = (&CredentialName, &Credential)> {
        self.table::<CredentialRecord>().iter()
    }
}
