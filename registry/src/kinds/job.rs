//! `job/NAME`: a job's active run, how far it is with its schedule, and which versions have succeeded.

use fleet_model::{Job, RecordChange, Transition, UnitName};
use fleet_proto::v1 as pb;

use crate::error::Error;
use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct JobRecord;
register!(JobRecord);

impl Kind for JobRecord {
    type Id = UnitName;
    type Value = Job;
    type Message = pb::Job;

    const FOLDER: &'static str = "job/";
    const TOPICS: &'static [Topic] = &[];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::Replaced { message: "fleet.v1.Job" };

    fn to_message(job: &Self::Value) -> Self::Message {
        job.into()
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(stored.try_into()?)
    }

    fn change(name: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Job(name.clone())
    }
}

impl Records {
    pub fn job(&self, name: &UnitName) -> Result<Option<&Job>, Error> {
        self.table::<JobRecord>().try_get(name)
    }

    /// The jobs whose records can be read, by name.
    pub fn jobs(&self) -> impl Iterator<Item = (&UnitName, &Job)> {
        self.table::<JobRecord>().iter()
    }
}
