//! `revision/STACK/NUMBER`: the units that one `apply` or `roll` asked for. It never changes.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use fleet_model::stack::{Revision, RevisionId, StackName};
use fleet_model::{RecordChange, Transition};
use fleet_proto::v1;

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::ids::{NotAnId, parse_part};
use crate::schema::key::Selection;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

/// Revisions are numbered within their stack.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StackRevisionId {
    pub stack: StackName,
    pub revision: RevisionId,
}

impl FromStr for StackRevisionId {
    type Err = NotAnId;

    fn from_str(text: &str) -> Result<Self, NotAnId> {
        let (stack, revision) = text.split_once('/').ok_or(NotAnId)?;
        Ok(Self { stack: parse_part(stack)?, revision: RevisionId(parse_part(revision)?) })
    }
}

impl fmt::Display for StackRevisionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.stack, self.revision)
    }
}

impl StackRevisionId {
    pub fn new(stack: &StackName, revision: RevisionId) -> Self {
        Self { stack: stack.clone(), revision }
    }
}

pub(crate) struct RevisionRecord;
register!(RevisionRecord);

impl Kind for RevisionRecord {
    type Id = StackRevisionId;
    type Value = Arc<Revision>;
    type Message = v1::Revision;

    const FOLDER: &'static str = "revision/";
    const TOPICS: &'static [Topic] = &[];
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::Replaced { message: "fleet.v1.Revision" };

    fn to_message(revision: &Self::Value) -> Self::Message {
        revision.as_ref().into()
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(Arc::new(stored.try_into()?))
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::PlanInput
    }
}

impl RevisionRecord {
    /// Selects all revisions of one stack.
    pub fn of_stack(stack: &StackName) -> Selection {
        Selection::Under(format!("{}{stack}/", Self::FOLDER))
    }
}

impl Records {
    /// The revisions that the stack has, whether they can be read or not.
    pub(crate) fn revisions_of(&self, stack: &StackName) -> BTreeSet<RevisionId> {
        let all = self.table::<RevisionRecord>().all_ids();
        all.filter(|id| id.stack == *stack).map(|id| id.revision).collect()
    }
}
