//! Machines, from what their daemons say and what operators have set.

use fleet_model::{Machine, MachineId};

use crate::kinds::condition::ConditionRecord;
use crate::kinds::lost::LostRecord;
use crate::kinds::machine_settings::SettingsRecord;
use crate::kinds::presence::PresenceRecord;
use crate::kinds::roster::RosterRecord;
use crate::records::Records;

impl Records {
    /// The live machines whose records can be read.
    pub fn machines(&self) -> impl Iterator<Item = Machine> {
        self.table::<PresenceRecord>().ids().filter_map(|id| self.machine(id))
    }

    /// A machine whose settings cannot be read is left out, as it may be cordoned.
    pub(super) fn machine(&self, id: &MachineId) -> Option<Machine> {
        let settings = self.table::<SettingsRecord>().try_get(id).ok()?;
        let machine = Machine::new(id.clone(), self.presence(id)?, settings);
        Some(Machine { condition: self.table::<ConditionRecord>().get(id).copied(), ..machine })
    }

    /// Every machine that there is a record of, with its hostname if that is known. One may come up
    /// more than once.
    pub fn known_machines(&self) -> impl Iterator<Item = (&MachineId, &str)> {
        let presences = self.table::<PresenceRecord>().iter();
        let alive = presences.map(|(id, presence)| (id, presence.hostname.as_str()));
        // A live machine may have been renamed since its enrolment was written.
        let down = self.enrolments().filter(|(id, _)| self.presence(id).is_none());
        let down = down.map(|(id, enrolment)| (id, enrolment.hostname.as_str()));
        let others = (self.table::<SettingsRecord>().ids())
            .chain(self.table::<RosterRecord>().ids())
            .chain(self.table::<LostRecord>().ids());
        alive.chain(down).chain(others.map(|id| (id, "")))
    }
}
