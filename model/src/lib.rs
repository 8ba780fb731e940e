//! Unit files, machines and the rules that bind them, as plain values: no I/O and no async.

mod access;
mod admission;
mod cluster;
mod command;
mod comparison;
mod constraints;
mod duration;
mod event;
mod glob;
mod health;
mod history;
mod install;
mod intent;
mod label;
mod lint;
mod machine;
mod name;
mod operation;
mod pairs;
pub mod printable;
mod problem;
mod resources;
mod resting;
mod revocations;
mod snapshot;
mod spec;
pub mod stack;
mod status;
pub mod systemd;
mod trouble;
mod unit_file;
mod words;

pub use access::{Credential, CredentialName, Enrolment, Role};
pub use admission::{Admission, Obstacle, Occupancy, Room, Shortage, admit};
pub use cluster::{Assignment, Cluster, Global, Holds, Placement, Site, Unit, Update, Wait};
pub use command::{Command, Decision, FileOutcome, Rejection, Replace, Verb, Write, decide};
pub use constraints::{Constraints, OnMachineLoss};
pub use duration::parse_duration;
pub use event::Event;
pub use health::HealthCheck;
pub use history::{FinishedRun, History};
pub use install::Install;
pub use intent::{DesiredState, Intent, Rank, Token};
pub use lint::{Checked, Checker, MAX_FILE_BYTES, check, check_as, untied_requirements};
pub use machine::{
    Attendance, Availability, FailureDomain, Machine, MachineId, MachineSettings, Metadata,
    MetadataChange, Presence, UnknownMachine, find_machine,
};
pub use name::{InvalidName, UnitName, UnsupportedType};
pub use operation::{
    Advance, Destination, Operation, OperationId, Outcome, Pace, Request, Stage, Step, Steps,
    Verdict,
};
pub use pairs::{RepeatedKey, repeated_keys};
pub use problem::{Problem, Severity, closest};
pub use resources::{InvalidResource, Resource, Resources};
pub use resting::{Changes, Resting, Tenancy};
pub use revocations::{Fingerprint, Revocations};
pub use snapshot::{InvalidSnapshot, Snapshot};
pub use spec::UnitSpec;
pub use status::{Phase, Refusal, RefusalKind, SystemdState, UnitStatus};
pub use trouble::Trouble;
pub use unit_file::{Reading, TextId, UnitFile, UnitHash, UnitOption};
pub use words::parse_boolean;
