//! `vacant/MACHINE`: a machine's report that it has stopped all its units for a drain.

use fleet_model::{MachineId, OperationId, RecordChange, Transition};
use fleet_proto::records as pb;

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Share, Topic};

pub(crate) struct VacancyRecord;
register!(VacancyRecord);

impl Kind for VacancyRecord {
    type Id = MachineId;
    type Value = OperationId;
    type Message = pb::Vacancy;

    const FOLDER: &'static str = "vacant/";
    const TOPICS: &'static [Topic] = &[];
    const AGENT: AgentAccess = AgentAccess::Reports(Share::OwnKey);
    const BACKUP: InBackups = InBackups::No;

    fn to_message(drain: &Self::Value) -> Self::Message {
        pb::Vacancy { drained_by: drain.0 }
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(OperationId(stored.drained_by))
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::PlanInput
    }
}

impl Records {
    /// The machines that have confirmed that they are empty. An earlier drain's answer does not count.
    pub(crate) fn vacant_machines(&self) -> impl Iterator<Item = &MachineId> {
        let latest_drain = |machine| self.settings(machine)?.drained_by;
        let reports = self.table::<VacancyRecord>().iter();
        let current =
            reports.filter(move |(machine, drain)| latest_drain(machine) == Some(**drain));
        current.map(|(machine, _)| machine)
    }
}
