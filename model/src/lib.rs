//! Unit files, machines and the rules that bind them, as plain values: no I/O and no async.

mod admission;
mod cluster;
mod command;
mod constraints;
mod duration;
mod glob;
mod install;
mod intent;
mod lint;
mod machine;
mod name;
mod problem;
mod spec;
mod status;
mod unit_file;
mod words;

pub use admission::{Admission, Obstacle, Occupancy, admit};
pub use cluster::{Assignment, Cluster, Global, Placement, Site, Unit, Update, Wait};
pub use command::{Command, Decision, FileOutcome, Rejection, Replace, Verb, Write, decide};
pub use constraints::{Constraints, OnMachineLoss};
pub use duration::parse_duration;
pub use install::Install;
pub use intent::{DesiredState, Intent, Rank, Token};
pub use lint::{Checked, MAX_FILE_BYTES, check, untied_requirements};
pub use machine::{
    Attendance, Machine, MachineId, MachineSettings, Metadata, MetadataChange, Presence,
};
pub use name::{InvalidName, UnitName};
pub use problem::{Problem, Severity, closest};
pub use spec::UnitSpec;
pub use status::{Phase, Refusal, RefusalKind, SystemdState, UnitStatus};
pub use unit_file::{TextId, UnitFile, UnitHash, UnitOption};
pub use words::parse_boolean;
