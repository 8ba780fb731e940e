//! `control/MACHINE`: the address of a control host whose etcd member votes.

use std::net::IpAddr;

use fleet_model::{MachineId, RecordChange, Transition};
use fleet_proto::records as pb;

use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Topic};

pub(crate) struct ControlRecord;
register!(ControlRecord);

impl Kind for ControlRecord {
    type Id = MachineId;
    type Value = IpAddr;
    type Message = pb::Control;

    const FOLDER: &'static str = "control/";
    const TOPICS: &'static [Topic] = &[Topic::Controls, Topic::Credentials];
    const AGENT: AgentAccess = AgentAccess::LooksUp;
    const BACKUP: InBackups = InBackups::No;

    fn to_message(address: &Self::Value) -> Self::Message {
        pb::Control { address: address.to_string() }
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        Ok(stored.address.parse()?)
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::Unrelated
    }
}

impl Records {
    /// The control hosts. There are none unless `fleetd init` has set the cluster up.
    pub fn controls(&self) -> impl Iterator<Item = (&MachineId, IpAddr)> {
        self.table::<ControlRecord>().iter().map(|(machine, address)| (machine, *address))
    }
}
