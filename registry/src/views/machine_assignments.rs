//! What one machine is to run, from the records of `Scope::Agent`.

use fleet_link::{MachineAssignments, Position};
use fleet_model::MachineId;

use crate::error::{Error, Unreadable};
use crate::kinds::assignment::AssignmentRecord;
use crate::kinds::global::GlobalRecord;
use crate::kinds::machine_settings::SettingsRecord;
use crate::kinds::staged::StagedRecord;
use crate::records::Records;
use crate::schema::catalog::Registered;

impl Records {
    pub(crate) fn assignments_of(
        &mut self,
        machine: &MachineId,
    ) -> Result<MachineAssignments, Error> {
        let settings = self.table::<SettingsRecord>().try_get(machine)?.cloned();
        let header = self.header().ok_or(Unreadable::ClusterRecordLost)?.clone();
        let position = Position {
            epoch: header.epoch,
            revision: self.revision,
            latest_write: self.latest_instruction(),
        };

        let cluster = self.units_and_machines();
        let globals = cluster.globals_on(machine).cloned().collect();
        let copies = cluster.assignments.into_values();
        let assigned =
            copies.filter_map(|mut by_machine| Some(*by_machine.remove(machine)?)).collect();
        let inactive = self.inactive_units().map(|unit| unit.spec);
        Ok(MachineAssignments {
            cluster: header.id,
            position,
            settings,
            assigned,
            globals,
            templates: inactive.filter(|spec| spec.name.is_template()).collect(),
            known: self.unit_names().cloned().collect(),
            unreadable: cluster.unreadable,
        })
    }

    /// The last write to the records that tell the machine what to run.
    fn latest_instruction(&self) -> Option<(String, i64)> {
        let of_each_kind = [
            self.latest_write::<AssignmentRecord>(),
            self.latest_write::<StagedRecord>(),
            self.latest_write::<GlobalRecord>(),
            self.latest_write::<SettingsRecord>(),
        ];
        of_each_kind.into_iter().flatten().max_by_key(|(_, written_at)| *written_at)
    }

    fn latest_write<K: Registered>(&self) -> Option<(String, i64)> {
        let (id, entry) =
            self.table::<K>().entries.iter().max_by_key(|(_, entry)| entry.modified)?;
        Some((K::key(id).to_string(), entry.modified))
    }
}
