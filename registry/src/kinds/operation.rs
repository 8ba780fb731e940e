//! `operation/ID/head`: a move, drain or rebalance that an operator has asked for.

use std::fmt;
use std::str::FromStr;

use fleet_model::{Operation, OperationId, RecordChange, Transition};
use fleet_proto::v1;

use crate::error::Error;
use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::ids::{NotAnId, parse_part};
use crate::schema::key::Selection;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

/// The ID of an operation's own record, which shares a folder with its steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HeadId(pub OperationId);

impl FromStr for HeadId {
    type Err = NotAnId;

    fn from_str(text: &str) -> Result<Self, NotAnId> {
        let id = text.strip_suffix("/head").ok_or(NotAnId)?;
        Ok(Self(OperationId(parse_part(id)?)))
    }
}

impl fmt::Display for HeadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/head", self.0)
    }
}

pub(crate) struct OperationRecord;
register!(OperationRecord);

impl Kind for OperationRecord {
    type Id = HeadId;
    type Value = Operation;
    type Message = v1::Operation;

    const FOLDER: &'static str = "operation/";
    const TOPICS: &'static [Topic] = &[Topic::Operations];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::Replaced { message: "fleet.v1.Operation" };

    fn to_message(operation: &Self::Value) -> Self::Message {
        operation.into()
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(stored.try_into()?)
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::PlanInput
    }
}

impl OperationRecord {
    /// Selects an operation's record together with its steps.
    pub fn with_steps(id: OperationId) -> Selection {
        Selection::Under(format!("{}{id}/", Self::FOLDER))
    }
}

impl Records {
    pub fn operation(&self, id: OperationId) -> Result<Option<&Operation>, Error> {
        self.table::<OperationRecord>().try_get(&HeadId(id))
    }

    /// All operations, oldest first.
    pub fn operations(&self) -> impl Iterator<Item = (OperationId, &Operation)> {
        self.table::<OperationRecord>().iter().map(|(HeadId(id), operation)| (*id, operation))
    }

    pub fn running_operations(&self) -> impl Iterator<Item = (OperationId, &Operation)> {
        self.operations().filter(|(_, operation)| operation.outcome.is_none())
    }

    pub fn next_operation_id(&self) -> OperationId {
        let last = self.table::<OperationRecord>().all_ids().max();
        OperationId(last.map_or(1, |HeadId(last)| last.0.saturating_add(1)))
    }
}
