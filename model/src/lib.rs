//! Unit files, machines and the rules that bind them, as plain values: no I/O and no async.

mod access;
mod admission;
mod cluster;
mod command;
mod comparison;
mod condition;
mod duration;
mod event;
mod feature_level;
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
mod options;
mod pairs;
pub mod printable;
mod problem;
mod record_change;
mod resources;
mod revocations;
mod settled;
mod snapshot;
mod spec;
pub mod stack;
mod status;
pub mod systemd;
mod systemd_name;
mod unit_file;
mod version;
mod words;

pub use access::{Credential, CredentialName, Enrolment, Role};
pub use admission::{Admission, Obstacle, Occupancy, Room, Shortage, admit};
pub use cluster::{
    Assignment, Cluster, Global, Holds, Location, Placement, Unit, UnitUpdate, WaitReason,
};
pub use command::{Command, Decision, FileOutcome, Rejection, Replace, Verb, Write, decide};
pub use condition::MachineCondition;
pub use duration::parse_duration;
pub use event::Event;
pub use feature_level::{Feature, FeatureLevel};
pub use health::HealthCheck;
pub use history::{FinishedRun, History};
pub use install::Install;
pub use intent::{DesiredState, Intent, Nonce, Rank};
pub use lint::{Checked, Checker, MAX_FILE_BYTES, check, check_as, untied_requirements};
pub use machine::{
    Availability, FailureDomain, Liveness, Machine, MachineId, MachineSettings, Metadata,
    MetadataChange, Presence, UnknownMachine, find_machine,
};
pub use name::{InvalidName, UnitName, UnsupportedType};
pub use operation::{
    Destination, Operation, OperationId, OperationUpdate, Outcome, Pace, Request, Stage, Step,
    Steps, Verdict,
};
pub use options::{OnMachineLoss, PlacementOptions, RuntimeOptions};
pub use pairs::{RepeatedKey, repeated_keys};
pub use problem::{Problem, Severity, closest};
pub use record_change::{RecordChange, Transition};
pub use resources::{InvalidResource, Resource, Resources};
pub use revocations::{Fingerprint, Revocations};
pub use settled::{Invalidated, SettledMachine, SettledMachines};
pub use snapshot::{InvalidSnapshot, Snapshot};
pub use spec::UnitSpec;
pub use status::{Phase, Refusal, RefusalKind, SystemdState, UnitStatus};
pub use systemd_name::SystemdName;
pub use unit_file::{Reading, TextId, UnitFile, UnitHash, UnitOption};
pub use version::{Input, InputKind, Manifest, Version};
pub use words::parse_boolean;
