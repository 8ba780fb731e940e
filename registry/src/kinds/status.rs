//! `status/MACHINE/NAME`: what a machine reports of a unit. It ends with the machine's session.

use fleet_model::{
    MachineId, Nonce, Phase, RecordChange, SystemdState, Transition, UnitName, UnitStatus, Version,
};
use fleet_proto::{meaning, number, records as pb};

use super::fields::{PHASES, decode_finished_run, encode_finished_run};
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
        // A new value of the enum would be damage to fleetd 2.0, whereas it skips a new field.
        let preparing = status.phase == Phase::Preparing;
        let phase = if preparing { Phase::Loading } else { status.phase };
        pb::Status {
            request: status.request.0,
            phase: number(&PHASES, phase),
            preparing,
            detail: status.detail.clone(),
            installed: status.installed.clone().map(encode_installed),
            started: status.started,
            last_trigger: status.last_trigger,
            finished: status.finished.map(encode_finished_run),
            running_job: status.is_running_job,
            failed_run: status.is_failed_run,
        }
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        let phase = meaning(&PHASES, stored.phase)?;
        Ok(UnitStatus {
            request: Nonce(stored.request),
            phase: if stored.preparing { Phase::Preparing } else { phase },
            detail: stored.detail,
            installed: stored.installed.map(decode_installed).transpose()?,
            started: stored.started,
            last_trigger: stored.last_trigger,
            finished: stored.finished.map(decode_finished_run).transpose()?,
            is_running_job: stored.running_job,
            is_failed_run: stored.failed_run,
        })
    }

    fn change(id: &Self::Id, values: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Status(id.unit.clone(), id.machine.clone(), values.boxed())
    }
}

fn encode_installed((version, state): (Version, SystemdState)) -> pb::status::Installed {
    let SystemdState { load, active, sub } = state;
    pb::status::Installed { hash: version.to_bytes(), load, active, sub }
}

fn decode_installed(stored: pb::status::Installed) -> Result<(Version, SystemdState), DecodeError> {
    let pb::status::Installed { hash, load, active, sub } = stored;
    Ok((Version::try_from(&*hash)?, SystemdState { load, active, sub }))
}

impl Records {
    pub fn status(&self, name: &UnitName, machine: &MachineId) -> Option<&UnitStatus> {
        self.table::<StatusRecord>().get(&UnitOnMachine::new(name, machine))
    }

    /// All statuses, by unit and then by machine.
    pub fn statuses(&self) -> impl Iterator<Item = (&UnitName, &MachineId, &UnitStatus)> {
        self.table::<StatusRecord>().iter().map(|(id, status)| (&id.unit, &id.machine, status))
    }

    pub fn statuses_of(&self, name: &UnitName) -> impl Iterator<Item = (&MachineId, &UnitStatus)> {
        self.table::<StatusRecord>().of_unit(name).map(|(machine, entry)| (machine, &entry.value))
    }
}
