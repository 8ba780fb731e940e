//! `cluster`: the cluster's own record. Every scope reads it, to check that the rest may be used.

use fleet_link::ClusterId;
use fleet_model::{RecordChange, Transition};
use fleet_proto::records as pb;

use crate::error::Error;
use crate::records::Records;
use crate::schema::catalog::register;
use crate::schema::ids::Singleton;
use crate::schema::kind::{AgentAccess, DecodeError, InBackups, Kind, Share, Topic};

/// The newest format that this version reads, and the one that it writes.
pub(crate) const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub format: u32,
    pub id: ClusterId,
    /// It rises when an operator restores the cluster, or accepts it as it is after a rewind.
    pub epoch: u64,
    pub contents: Contents,
}

/// Whether the other records can be relied on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Contents {
    Whole,
    /// They were lost in a disaster, and nothing has been restored since.
    Emptied,
    BeingRestored,
}

pub(crate) struct ClusterRecord;
register!(ClusterRecord);

impl Kind for ClusterRecord {
    type Id = Singleton;
    type Value = Header;
    type Message = pb::Cluster;

    const FOLDER: &'static str = "cluster";
    const TOPICS: &'static [Topic] = &[];
    const AGENT: AgentAccess = AgentAccess::Follows(Share::All);
    const BACKUP: InBackups = InBackups::No;

    fn to_message(header: &Self::Value) -> Self::Message {
        pb::Cluster {
            format: header.format,
            id: header.id.0.clone(),
            epoch: header.epoch,
            restoring: header.contents == Contents::BeingRestored,
            emptied: header.contents == Contents::Emptied,
        }
    }

    fn from_message(_: &Self::Id, stored: Self::Message) -> Result<Self::Value, DecodeError> {
        let pb::Cluster { format, id, epoch, restoring, emptied } = stored;
        if format == 0 {
            return Err("it names no format".into());
        }
        let contents = match (restoring, emptied) {
            (true, _) => Contents::BeingRestored,
            (false, true) => Contents::Emptied,
            (false, false) => Contents::Whole,
        };
        Ok(Header { format, id: ClusterId(id), epoch, contents })
    }

    fn change(_: &Self::Id, _: Transition<&Self::Value>) -> RecordChange {
        RecordChange::PlanInput
    }
}

impl Records {
    pub(crate) fn header(&self) -> Option<&Header> {
        self.table::<ClusterRecord>().get(&Singleton)
    }

    pub fn cluster_id(&self) -> Option<&ClusterId> {
        self.header().map(|header| &header.id)
    }

    pub fn is_being_restored(&self) -> bool {
        self.header().is_some_and(|header| header.contents == Contents::BeingRestored)
    }

    /// Fails unless this version can read the registry.
    pub(crate) fn check_format(&self) -> Result<(), Error> {
        match self.table::<ClusterRecord>().try_get(&Singleton)? {
            Some(header) if header.format > FORMAT => {
                Err(Error::NewerFormat { found: header.format, known: FORMAT })
            }
            _ => Ok(()),
        }
    }

    /// Fails unless the records may be acted on.
    pub(crate) fn check_usable(&self) -> Result<(), Error> {
        self.check_format()?;
        if self.is_being_restored() { Err(Error::Restoring) } else { Ok(()) }
    }

    /// Fails if a disaster has emptied the registry. An operator who submits a unit after that has
    /// chosen to go on without a restore. This needs the records of `Scope::Everything`.
    pub fn check_not_emptied(&self) -> Result<(), Error> {
        let is_emptied = self.header().is_some_and(|header| header.contents == Contents::Emptied);
        if is_emptied && !self.has_had_units() { Err(Error::Emptied) } else { Ok(()) }
    }
}
