//! What can go wrong with the registry.
//!
//! Each error keeps its cause as a typed field, and its message includes that cause. So none gives
//! the cause through `source` as well, or a printer of error chains would show it twice.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fleet_link::LinkError;
use fleet_model::{ContentDigest, InvalidSnapshot, MachineId, Problem, SecretName, UnitName};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach etcd ({0}); check that it is running and that etcd_servers names it")]
    Unreachable(NoAnswer),
    #[error("etcd refused the request: {0}")]
    Refused(Refusal),
    #[error("the watch on etcd has ended: {0}")]
    WatchEnded(WatchEnd),
    #[error(
        "the registry has format {found}, and this fleetd knows only up to {known}; upgrade it"
    )]
    NewerFormat { found: u32, known: u32 },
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
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error(
        "machine ID {id} is in use by {other}. If that is this host before a reboot, it clears \
         within agent_ttl. Otherwise give this host ({this}) an ID of its own: empty \
         /etc/machine-id, run systemd-machine-id-setup and reboot"
    )]
    DuplicateMachine { id: MachineId, this: String, other: String },
    #[error("the file with the SHA-256 {0} is not stored, and has not been sent")]
    MissingFile(ContentDigest),
    #[error("that value of the secret {0} is no longer stored")]
    MissingValue(SecretName),
    #[error(transparent)]
    SecretKey(Arc<fleet_client::SecretKeyError>),
    #[error("this daemon's lease or leadership has passed on")]
    Superseded,
}

impl Error {
    /// Whether etcd does not let this user do that.
    pub fn is_denial(&self) -> bool {
        self.is_refusal(RefusalKind::PermissionDenied)
    }

    /// Whether etcd has reached its quota. It then takes deletions, and no other write.
    pub fn is_out_of_space(&self) -> bool {
        self.is_refusal(RefusalKind::OutOfSpace)
    }

    /// Whether etcd answers, but with records that nobody may act on until that is mended.
    pub fn makes_records_unusable(&self) -> bool {
        matches!(self, Self::Restoring | Self::Unreadable(_))
    }

    pub(crate) fn is_refusal(&self, kind: RefusalKind) -> bool {
        matches!(self, Self::Refused(Refusal::Etcd(cause)) if cause.says(kind.words()))
    }
}

impl From<Error> for LinkError {
    fn from(error: Error) -> Self {
        match &error {
            Error::Unreachable(members) if !members.has_foreign_certificate() => {
                Self::outage(error)
            }
            _ => Self::new(error),
        }
    }
}

/// The refusals of etcd's that callers act on.
#[derive(Clone, Copy, Debug)]
pub(crate) enum RefusalKind {
    PermissionDenied,
    OutOfSpace,
    /// The revision that was asked for is older than etcd's history.
    Compacted,
    NotFound,
    AlreadyExists,
}

impl RefusalKind {
    /// etcd's status codes are too coarse to tell these apart, so its messages must.
    fn words(self) -> &'static str {
        match self {
            Self::PermissionDenied => "permission denied",
            Self::OutOfSpace => "database space exceeded",
            Self::Compacted => "has been compacted",
            Self::NotFound => "not found",
            Self::AlreadyExists => "already exists",
        }
    }
}

/// Treats one kind of refusal as success, for a request whose work turns out to be done already.
pub(crate) fn allowing<T>(kind: RefusalKind, outcome: Result<T, Error>) -> Result<(), Error> {
    match outcome {
        Err(error) if error.is_refusal(kind) => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// An error of etcd's client. It shows as its innermost cause, as the outer ones say little.
#[derive(Clone, Debug)]
pub struct EtcdError(pub Arc<etcd_client::Error>);

impl EtcdError {
    fn says(&self, words: &str) -> bool {
        self.to_string().contains(words)
    }
}

impl From<etcd_client::Error> for EtcdError {
    fn from(error: etcd_client::Error) -> Self {
        Self(Arc::new(error))
    }
}

impl fmt::Display for EtcdError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (outermost, source): (&dyn fmt::Display, _) = match &*self.0 {
            etcd_client::Error::GRpcStatus(status) => (&status.message(), status.source()),
            etcd_client::Error::TransportError(error) => (error, error.source()),
            etcd_client::Error::IoError(error) => (error, error.source()),
            other => (other, None),
        };
        match std::iter::successors(source, |&cause| cause.source()).last() {
            Some(innermost) => write!(f, "{innermost}"),
            None => outermost.fmt(f),
        }
    }
}

/// How each member failed to answer, by endpoint.
#[derive(Clone, Debug, Default)]
pub struct NoAnswer(pub(crate) BTreeMap<String, AttemptFailure>);

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum AttemptFailure {
    #[error("no answer within {0:?}")]
    TimedOut(Duration),
    #[error("{0}")]
    Failed(EtcdError),
}

impl NoAnswer {
    /// Whether a member is up, with a certificate that this host does not trust. A control host finds
    /// that when it was removed while it was off, and the authority has been replaced since.
    fn has_foreign_certificate(&self) -> bool {
        self.any_says("invalid peer certificate")
    }

    fn any_says(&self, words: &str) -> bool {
        let says =
            |failure: &_| matches!(failure, AttemptFailure::Failed(cause) if cause.says(words));
        self.0.values().any(says)
    }

    /// Whether etcd has declined to change its members because too few of them are healthy.
    pub(crate) fn is_unhealthy_cluster(&self) -> bool {
        self.any_says("unhealthy cluster")
    }
}

impl fmt::Display for NoAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each: Vec<_> = self.0.iter().map(|(at, failure)| format!("{at}: {failure}")).collect();
        f.write_str(&each.join("; "))
    }
}

/// Why etcd will not do something, whichever member is asked.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Etcd(EtcdError),
    #[error("no member says that it leads")]
    NoLeader,
    #[error("without that member, too few would be left for a quorum")]
    WouldLoseQuorum,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum WatchEnd {
    #[error("its connection was given up")]
    ConnectionGivenUp,
    #[error("it has fallen behind")]
    FallenBehind,
    #[error("history was compacted")]
    Compacted,
    /// etcd has cancelled it, for this reason.
    #[error("{0}")]
    Cancelled(String),
    #[error("etcd closed it")]
    Closed,
    #[error("{0}")]
    Failed(EtcdError),
}

/// Why what the registry holds cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unreadable {
    #[error(transparent)]
    Record(DamagedRecord),
    #[error("the stored text of {0} cannot be used: {1}")]
    DamagedText(UnitName, DamagedRecord),
    #[error("the stored text of {0} cannot be used: it is missing")]
    MissingText(UnitName),
    #[error("the stored text of {0} cannot be used: {1}")]
    InvalidText(UnitName, Box<Problem>),
    #[error("the registry has lost its cluster record")]
    ClusterRecordLost,
    #[error("etcd holds no cluster")]
    NoCluster,
    #[error("{0}")]
    Snapshot(Arc<InvalidSnapshot>),
}

/// A record whose bytes cannot be decoded.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the record {key} cannot be read: {cause}")]
pub struct DamagedRecord {
    pub key: String,
    pub cause: Arc<dyn std::error::Error + Send + Sync>,
}

impl DamagedRecord {
    pub(crate) fn new(key: String, cause: Box<dyn std::error::Error + Send + Sync>) -> Self {
        Self { key, cause: cause.into() }
    }
}

impl From<DamagedRecord> for Error {
    fn from(damage: DamagedRecord) -> Self {
        Unreadable::Record(damage).into()
    }
}
