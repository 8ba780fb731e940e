//! `run/NAME/NUMBER`: a run that has ended. It never changes, and outlasts its job.

use std::fmt;
use std::str::FromStr;

use fleet_model::{RecordChange, Run, Transition, UnitName};
use fleet_proto::v1 as pb;

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::ids::{NotAnId, parse_part};
use crate::schema::key::Selection;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RunId {
    pub job: UnitName,
    pub number: u64,
}

impl RunId {
    pub fn new(job: &UnitName, number: u64) -> Self {
        Self { job: job.clone(), number }
    }
}

impl FromStr for RunId {
    type Err = NotAnId;

    fn from_str(text: &str) -> Result<Self, NotAnId> {
        let (job, number) = text.split_once('/').ok_or(NotAnId)?;
        Ok(Self { job: parse_part(job)?, number: parse_part(number)? })
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.job, self.number)
    }
}

pub(crate) struct RunRecord;
register!(RunRecord);

impl Kind for RunRecord {
    type Id = RunId;
    type Value = Run;
    type Message = pb::Run;

    const FOLDER: &'static str = "run/";
    const TOPICS: &'static [Topic] = &[];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::Replaced { message: "fleet.v1.Run" };

    fn to_message(run: &Self::Value) -> Self::Message {
        run.into()
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(stored.try_into()?)
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Unrelated
    }
}

impl RunRecord {
    pub fn of_job(name: &UnitName) -> Selection {
        Selection::Under(format!("{}{name}/", Self::FOLDER))
    }
}

impl Records {
    /// The runs that have ended, by job and then by number.
    pub fn ended_runs(&self) -> impl Iterator<Item = (&UnitName, &Run)> {
        self.table::<RunRecord>().iter().map(|(id, run)| (&id.job, run))
    }

    /// One job's runs that have ended, oldest first.
    pub fn ended_runs_of(&self, name: &UnitName) -> impl DoubleEndedIterator<Item = &Run> {
        let ids = RunId::new(name, 0)..=RunId::new(name, u64::MAX);
        self.table::<RunRecord>().entries.range(ids).map(|(_, entry)| &entry.value)
    }

    /// The highest number in the job's history, or 0.
    pub fn last_run_number(&self, name: &UnitName) -> u64 {
        self.ended_runs_of(name).next_back().map_or(0, |run| run.number)
    }
}
