//! `status/MACHINE/NAME`: what a machine reports of a unit. It ends with the machine's session.

use std::ops::Bound;

use fleet_model::{CopyId, MachineId, RecordChange, Transition, UnitName, UnitStatus};
use fleet_proto::codec::{decode_status, encode_status};
use fleet_proto::records as pb;

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::ids::UnitOnMachine;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Share, Topic};

pub(crate) struct StatusRecord;
register!(StatusRecord);

impl Kind for StatusRecord {
    type Id = UnitOnMachine;
    type Value = UnitStatus;
    type Message = pb::Status;

    const FOLDER: &'static str = "status/";
    const TOPICS: &'static [Topic] = &[Topic::Statuses];
    const AGENT: AgentAccess = AgentAccess::Reports(Share::OwnFolder);
    const BACKUP: InBackups = InBackups::No;
    const IS_SMALL: bool = true;

    fn to_message(status: &Self::Value) -> Self::Message {
        encode_status(status)
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        decode_status(stored)
    }

    fn change(id: &Self::Id, values: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Status(id.unit.clone(), id.machine.clone(), values.boxed())
    }
}

impl Records {
    pub fn status(&self, name: &UnitName, machine: &MachineId) -> Option<&UnitStatus> {
        self.table::<StatusRecord>().get(&UnitOnMachine::new(name, machine))
    }

    /// All statuses, by unit and then by machine.
    pub fn statuses(&self) -> impl Iterator<Item = (&UnitName, &MachineId, &UnitStatus)> {
        self.table::<StatusRecord>().iter().map(|(id, status)| (&id.unit, &id.machine, status))
    }

    /// The same, leaving out this one and all before it.
    pub fn statuses_after(
        &self,
        last: Option<&CopyId>,
    ) -> impl Iterator<Item = (&UnitName, &MachineId, &UnitStatus)> + use<'_> {
        let last = last.map(|copy| UnitOnMachine::new(&copy.unit, &copy.machine));
        let start = last.map_or(Bound::Unbounded, Bound::Excluded);
        let later = self.table::<StatusRecord>().entries.range((start, Bound::Unbounded));
        later.map(|(id, entry)| (&id.unit, &id.machine, &entry.value))
    }

    pub fn statuses_of(&self, name: &UnitName) -> impl Iterator<Item = (&MachineId, &UnitStatus)> {
        self.table::<StatusRecord>().of_unit(name).map(|(machine, entry)| (machine, &entry.value))
    }
}
