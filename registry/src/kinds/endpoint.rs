//! `endpoint/SERVICE/MACHINE/UNIT`: one instance of a service, as the leader has published it.
//!
//! It has no lease, so that it outlasts a restart of fleetd and the loss of a session.

use fleet_link::EndpointQuery;
use fleet_model::{
    CopyId, Endpoint, EndpointId, MachineId, RecordChange, ServiceName, ServiceOrUnit, Transition,
    UnitName,
};
use fleet_proto::v1 as pb;

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::key::Selection;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct EndpointRecord;
register!(EndpointRecord);

impl Kind for EndpointRecord {
    type Id = EndpointId;
    type Value = Endpoint;
    type Message = pb::Endpoint;

    const FOLDER: &'static str = "endpoint/";
    const TOPICS: &'static [Topic] = &[Topic::Services];
    // A worker that has an etcd account is too old to use services.
    const AGENT: AgentAccess = AgentAccess::None;
    const BACKUP: InBackups = InBackups::No;
    const IS_SMALL: bool = true;

    fn to_message(endpoint: &Self::Value) -> Self::Message {
        endpoint.into()
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(stored.try_into()?)
    }

    fn change(id: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Endpoint(id.copy.clone())
    }
}

impl EndpointRecord {
    pub fn select(query: &EndpointQuery) -> Selection {
        match query {
            EndpointQuery::All(subject) => Selection::Under(format!("{}{subject}/", Self::FOLDER)),
            EndpointQuery::One(id) => Selection::One(Self::key(id)),
        }
    }
}

impl Records {
    /// All endpoints, by unit and then by machine.
    pub fn endpoints(&self) -> impl Iterator<Item = (&EndpointId, &Endpoint)> {
        self.table::<EndpointRecord>().iter()
    }

    pub fn has_endpoint(&self, unit: &UnitName) -> bool {
        !self.table::<EndpointRecord>().entries.is_empty()
            && self.endpoints_from(unit, &MachineId::lowest()).next().is_some()
    }

    /// The unit's endpoints on this machine and on those that sort after it.
    pub(crate) fn endpoints_from(
        &self,
        unit: &UnitName,
        machine: &MachineId,
    ) -> impl Iterator<Item = (&EndpointId, &Endpoint)> {
        let copy = CopyId { unit: unit.clone(), machine: machine.clone() };
        let first = EndpointId { copy, subject: ServiceOrUnit::Service(ServiceName::lowest()) };
        let entries = self.table::<EndpointRecord>().entries.range(first..);
        entries
            .take_while(move |(id, _)| id.copy.unit == *unit)
            .map(|(id, entry)| (id, &entry.value))
    }
}
