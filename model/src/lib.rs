//! Unit files, machines and the rules that bind them, as plain values: no I/O and no async.
//!
//! | Folder | Subject |
//! |---|---|
//! | `unit_file/` | The syntax of a unit file, and its digests. |
//! | `options/` | The `[X-Fleet]` section. A new option goes here. |
//! | `inputs/` | The files, artifacts and secrets that a unit is given. |
//! | `discovery/` | Services, their ports and endpoints, and live files. |
//! | `job/` | Jobs, their schedules and their runs. |
//! | `quadlet/` | Podman's Quadlet files, and their images. |
//! | `unit/` | A unit: its spec, what is asked of it, and what machines report of it. |
//! | `lint/` | The checks that a new unit file must pass. |
//! | [`systemd`] | What systemd itself would make of a unit file. |
//! | `machine/` | A machine: its ID, metadata, settings and condition. |
//! | `resources/` | Memory, CPU and counted things. |
//! | `admission/` | Which units may run on a machine. |
//! | `cluster/` | The whole cluster as one value, which the scheduler plans on. |
//! | `operation/` | Drains, moves and rebalances. |
//! | [`stack`] | Applications that are declared in a file, and their rollouts. |
//! | `snapshot/` | A cluster as a JSON file. |
//! | `access/` | Credentials, enrolled machines and revocations. |
//! | `text/` | Small parsers and formatters for what people type and read. |
//!
//! Other crates use the names that are exported below. Inside this crate, a file imports from the
//! file that defines the item, so that its dependencies can be read from its first lines.

mod access;
mod admission;
mod cluster;
mod discovery;
mod event;
mod feature_level;
mod inputs;
mod jinja;
mod job;
mod label;
mod lint;
mod machine;
mod name;
mod operation;
mod options;
mod problem;
mod quadlet;
mod record_change;
mod resources;
mod snapshot;
pub mod stack;
pub mod systemd;
mod systemd_name;
mod text;
mod unit;
mod unit_file;

pub use access::credential::{Credential, CredentialName, Role};
pub use access::enrolment::{Enrolment, Fingerprint, KeyLineage};
pub use access::revocations::Revocations;
pub use access::rights::{Grant, Rights, Team};
pub use access::rotation::{
    Rotation, RotationHost, RotationMove, RotationPosition, RotationProgress, RotationState,
    RotationStep,
};
pub use access::session::{ConsoleSession, SessionKind};
pub use admission::admit::{Admission, admit};
pub use admission::obstacle::{Obstacle, Shortage};
pub use admission::occupancy::{Occupancy, Room};
pub use cluster::assignment::{Assignment, Global};
pub use cluster::placement::{Location, OperationProgress, Placement, UnitUpdate, WaitReason};
pub use cluster::settled::{Invalidated, LossMargin, SettledMachine, SettledMachines};
pub use cluster::state::{Cluster, Holds};
pub use discovery::endpoint::{
    CONSUMER_DEADLINE, CopyFacts, CopyId, Endpoint, EndpointId, EndpointState, Endpoints,
    MachineStanding, instances,
};
pub use discovery::live::{
    LiveInput, LiveOutput, NotRendered, ServiceView, Texts, render_live_files,
};
pub use discovery::name::{SERVICE_DOMAIN, ServiceName, ServiceOrUnit, is_host_label};
pub use discovery::port::{PortName, PortRequest, Ports};
pub use discovery::report::{DiscoveryReport, LiveFilesReport, Offer, OfferState};
pub use discovery::waits::{WaitCycle, check_waits};
pub use event::{Event, is_done_by};
pub use feature_level::{Feature, FeatureLevel};
pub use inputs::artifact::{Artifact, Compression, InvalidArtifact, Packing};
pub use inputs::file::{
    FileBudget, FileContents, FilePath, MAX_STORED_FILE_BYTES, StoredFile, StoredFiles,
    TooLargeToStore,
};
pub use inputs::manifest::{FileChange, Manifest};
pub use inputs::secret::{
    Generation, MAX_SECRET_BYTES, SealedValue, SecretName, SecretUse, SecretValue, ValueId,
};
pub use job::facts::{JobFacts, SiteState};
pub use job::journal::{JournalEntry, JournalStart};
pub use job::record::{Job, JobProblem, JobWrite, VersionProgress};
pub use job::report::{JobReport, RunReport};
pub use job::run::{ProcessExit, Run, RunCause, RunEnd, RunOutcome, RunOutput, RunSite};
pub use job::schedule::{InvalidSchedule, Schedule};
pub use job::slots::{Slots, Stretch};
pub use job::time::WallTime;
pub use lint::checker::{Checked, Checker, check, check_as};
pub use lint::limits::MAX_FILE_BYTES;
pub use lint::requirements::untied_requirements;
pub use machine::condition::MachineCondition;
pub use machine::failure_domain::FailureDomain;
pub use machine::id::{MachineId, UnknownMachine, find_machine};
pub use machine::live::Machine;
pub use machine::metadata::{Metadata, MetadataChange, check_metadata};
pub use machine::records::{Availability, Liveness, MachineSettings, Presence};
pub use machine::selector::MachineSelector;
pub use name::{InvalidName, UnitName, UnsupportedType};
pub use operation::id::OperationId;
pub use operation::record::{Operation, OperationUpdate, Outcome, Pace, Verdict};
pub use operation::request::{Destination, Request};
pub use operation::step::{MoveOrder, Stage, Step, Steps};
pub use options::confinement::Confinement;
pub use options::health::{HealthCheck, InvalidHealthCheck};
pub use options::job::{JobOptions, MoveAfter};
pub use options::placement::{OnMachineLoss, PlacementOptions};
pub use options::runtime::{DiscoveryOptions, OnFileChange, OnUnhealthy, RuntimeOptions};
pub use problem::{Problem, Severity};
pub use quadlet::container::Container;
pub use quadlet::image::{ImageRef, ImageSource, PinId};
pub use quadlet::kind::QuadletKind;
pub use quadlet::podman::PodmanVersion;
pub use quadlet::service::GeneratedService;
pub use quadlet::source::{generator_source, source_of_peer};
pub use record_change::{RecordChange, Transition};
pub use resources::amounts::{InvalidResource, Resources};
pub use resources::resource::Resource;
pub use snapshot::format::InvalidSnapshot;
pub use snapshot::state::Snapshot;
pub use systemd_name::SystemdName;
pub use text::duration::parse_duration;
pub use text::pairs::{RepeatedKey, repeated_keys};
pub use text::printable;
pub use text::suggest::closest;
pub use text::words::parse_boolean;
pub use unit::command::{Command, Decision, FileOutcome, Rejection, Replace, Verb, Write, decide};
pub use unit::history::History;
pub use unit::inputs::{InvalidFiles, named_files};
pub use unit::install::Install;
pub use unit::intent::{DesiredState, Intent, Nonce, Rank};
pub use unit::pattern::UnitPattern;
pub use unit::record::Unit;
pub use unit::spec::UnitSpec;
pub use unit::status::{FinishedRun, Phase, Refusal, RefusalKind, SystemdState, UnitStatus};
pub use unit::version::Version;
pub use unit_file::digest::{ContentDigest, TextId, UnitHash};
pub use unit_file::file::UnitFile;
pub use unit_file::option::UnitOption;
pub use unit_file::reading::Reading;
