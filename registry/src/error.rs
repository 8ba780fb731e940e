use fleet_model::MachineId;

use crate::codec::FORMAT;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("cannot reach etcd ({0}); check that it is running and that etcd_servers names it")]
    Unreachable(String),
    #[error("etcd refused the request: {0}")]
    Refused(String),
    #[error("the watch on etcd has ended: {0}")]
    WatchEnded(String),
    #[error("the registry has format {0}, and this fleetd knows only up to {FORMAT}; upgrade it")]
    NewerFormat(u32),
    #[error("a restore is under way, or was cut short; if so, run `fleetctl restore` again")]
    Restoring,
    #[error("etcd has been empty since `fleetd recover`")]
    Emptied,
    #[error(
        "this host is in no cluster; run `fleetd init` or `fleetd join`, or set etcd_servers in /etc/fleet/fleet.conf"
    )]
    NotConfigured,
    #[error("someone else has changed the record meanwhile; try again")]
    Contended,
    #[error("{0}")]
    Unreadable(String),
    #[error(
        "machine ID {id} is in use by {other}. If that is this host before a reboot, it clears \
         within agent_ttl. Otherwise give this host ({this}) an ID of its own: empty \
         /etc/machine-id, run systemd-machine-id-setup and reboot"
    )]
    DuplicateMachine { id: MachineId, this: String, other: String },
    #[error("this daemon's lease or leadership has passed on")]
    Superseded,
}

impl Error {
    /// Whether etcd does not let this user do that.
    pub fn is_denial(&self) -> bool {
        self.is_refusal_for("permission denied")
    }

    /// Whether etcd has reached its quota. It then takes deletions, and no other write.
    pub fn is_out_of_space(&self) -> bool {
        self.is_refusal_for("database space exceeded")
    }

    /// etcd's codes are too coarse to tell its refusals apart.
    pub(crate) fn is_refusal_for(&self, words: &str) -> bool {
        matches!(self, Self::Refused(why) if why.contains(words))
    }
}

impl From<Error> for fleet_link::LinkError {
    fn from(error: Error) -> Self {
        Self::new(error)
    }
}
