//! `stack/NAME`: a stack and the state of its latest rollout. A template or a unit that is rolled
//! by itself has such a record too.

use fleet_model::stack::{Stack, StackName};
use fleet_model::{RecordChange, Transition, UnitName};
use fleet_proto::v1;

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct StackRecord;
register!(StackRecord);

impl Kind for StackRecord {
    type Id = StackName;
    type Value = Stack;
    type Message = v1::Stack;

    const FOLDER: &'static str = "stack/";
    const TOPICS: &'static [Topic] = &[Topic::Stacks];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::Replaced { message: "fleet.v1.Stack" };

    fn to_message(stack: &Self::Value) -> Self::Message {
        stack.into()
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(stored.try_into()?)
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::PlanInput
    }
}

impl Records {
    pub fn stacks(&self) -> impl Iterator<Item = (&StackName, &Stack)> {
        self.table::<StackRecord>().iter()
    }

    /// Whether any rollout is waiting for machines to report.
    pub fn has_live_rollout(&self) -> bool {
        self.stacks().any(|(_, stack)| stack.rollout.state.is_live())
    }

    /// The units that stacks have removed and may declare again. Their placements are kept.
    pub(crate) fn removed_by_stacks(&self) -> impl Iterator<Item = &UnitName> {
        self.stacks().flat_map(|(_, stack)| &stack.removed)
    }
}
