//! `roster/MACHINE`: a machine that the leader counts on. The record outlasts the machine's session,
//! until the machine leaves or the leader gives it up. Its units stay where they are meanwhile.

use fleet_model::{Liveness, MachineId, RecordChange, Transition};
use fleet_proto::{meaning, number, records as pb};

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Share, Topic};

const LIVENESS: [(Liveness, pb::roster_entry::Attendance); 3] = [
    (Liveness::Present, pb::roster_entry::Attendance::Present),
    (Liveness::Returned, pb::roster_entry::Attendance::Returned),
    (Liveness::Held, pb::roster_entry::Attendance::Held),
];

pub(crate) struct RosterRecord;
register!(RosterRecord);

impl Kind for RosterRecord {
    type Id = MachineId;
    type Value = Liveness;
    type Message = pb::RosterEntry;

    const FOLDER: &'static str = "roster/";
    const TOPICS: &'static [Topic] = &[Topic::Machines];
    const AGENT: AgentAccess = AgentAccess::Writes(Share::OwnKey);
    const BACKUP: InBackups = InBackups::No;

    fn to_message(liveness: &Self::Value) -> Self::Message {
        pb::RosterEntry { attendance: number(&LIVENESS, *liveness) }
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(meaning(&LIVENESS, stored.attendance)?)
    }

    fn change(machine: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Roster(machine.clone())
    }
}

impl Records {
    pub fn roster(&self) -> impl Iterator<Item = (&MachineId, Liveness)> {
        self.table::<RosterRecord>().iter().map(|(machine, liveness)| (machine, *liveness))
    }

    /// The machines that are gone, but that the leader has not given up.
    pub fn awaited(&self) -> impl Iterator<Item = &MachineId> {
        self.table::<RosterRecord>().ids().filter(|machine| !self.is_alive(machine))
    }
}
