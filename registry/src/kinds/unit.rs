//! `unit/NAME`: what operators want of a unit. A unit exists for as long as this record does.

use fleet_model::stack::{Ownership, StackName};
use fleet_model::{Intent, RecordChange, Transition, UnitName};
use fleet_proto::codec::{decode_intent, encode_intent};
use fleet_proto::records as pb;
use fleet_proto::{format_optional, parse_optional};

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct StoredUnit {
    pub intent: Intent,
    pub ownership: Ownership,
}

pub(crate) struct UnitRecord;
register!(UnitRecord);

impl Kind for UnitRecord {
    type Id = UnitName;
    type Value = StoredUnit;
    type Message = pb::Unit;

    const FOLDER: &'static str = "unit/";
    const TOPICS: &'static [Topic] = &[Topic::UnitNames];
    const AGENT: AgentAccess = AgentAccess::LooksUp;
    const BACKUP: InBackups = InBackups::Replaced { message: "fleet.records.Unit" };
    const IS_SMALL: bool = true;

    fn to_message(StoredUnit { intent, ownership }: &Self::Value) -> Self::Message {
        pb::Unit {
            intent: Some(encode_intent(intent)),
            owner: format_optional(ownership.owner.as_ref()),
            ignored: ownership.ignored,
            rolling: format_optional(ownership.rolling.as_ref()),
        }
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        let ownership = Ownership {
            owner: parse_optional::<StackName>(&stored.owner)?,
            ignored: stored.ignored,
            rolling: parse_optional::<StackName>(&stored.rolling)?,
        };
        Ok(StoredUnit { intent: decode_intent(stored.intent)?, ownership })
    }

    fn change(name: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Unit(name.clone())
    }
}

impl Records {
    /// The units whose records can be read.
    pub fn unit_names(&self) -> impl Iterator<Item = &UnitName> {
        self.table::<UnitRecord>().ids()
    }

    /// Whether the unit has a record, even one that cannot be read.
    pub(crate) fn has_unit(&self, name: &UnitName) -> bool {
        self.table::<UnitRecord>().exists(name)
    }

    pub fn intent(&self, name: &UnitName) -> Option<&Intent> {
        self.table::<UnitRecord>().get(name).map(|unit| &unit.intent)
    }

    /// Which stack and which rollout the unit belongs to.
    pub fn ownership(&self, name: &UnitName) -> Ownership {
        let unit = self.table::<UnitRecord>().get(name);
        unit.map(|unit| unit.ownership.clone()).unwrap_or_default()
    }
}
