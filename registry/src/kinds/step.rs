//! `operation/ID/INDEX`: one move within an operation, and how far it has come.

use std::fmt;
use std::str::FromStr;

use fleet_model::{OperationId, RecordChange, Step, Steps, Transition};
use fleet_proto::v1;

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::ids::{NotAnId, parse_part};
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

/// Steps are numbered from zero within their operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StepId {
    pub operation: OperationId,
    pub index: u32,
}

impl FromStr for StepId {
    type Err = NotAnId;

    fn from_str(text: &str) -> Result<Self, NotAnId> {
        let (operation, index) = text.split_once('/').ok_or(NotAnId)?;
        Ok(Self { operation: OperationId(parse_part(operation)?), index: parse_part(index)? })
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.operation, self.index)
    }
}

pub(crate) struct StepRecord;
register!(StepRecord);

impl Kind for StepRecord {
    type Id = StepId;
    type Value = Step;
    type Message = v1::Step;

    const FOLDER: &'static str = "operation/";
    const TOPICS: &'static [Topic] = &[Topic::Operations];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::Replaced { message: "fleet.v1.Step" };

    fn to_message(step: &Self::Value) -> Self::Message {
        step.into()
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(stored.try_into()?)
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::PlanInput
    }
}

impl Records {
    pub fn steps(&self, operation: OperationId) -> Steps {
        let ids = StepId { operation, index: 0 }..=StepId { operation, index: u32::MAX };
        let steps = self.table::<StepRecord>().entries.range(ids);
        steps.map(|(id, entry)| (id.index, entry.value.clone())).collect()
    }
}
