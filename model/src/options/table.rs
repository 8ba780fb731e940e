//! The one table of `[X-Fleet]` option names.

use crate::feature_level::Feature;

/// The name of the section that holds fleetd's own options.
pub(crate) const SECTION: &str = "X-Fleet";

/// An option, however it is spelt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    MachineId,
    MachineOf,
    MachineMetadata,
    Conflicts,
    Replaces,
    Global,
    Yield,
    OnMachineLoss,
    Resources,
    Spread,
    HealthCheck,
    Stateful,
    Overlap,
    Confine,
    File,
    Artifact,
    Secret,
    OnFileChange,
    Validate,
    Port,
    Provides,
    Uses,
    WaitFor,
    LiveFile,
    StopDelay,
    Priority,
    OnUnhealthy,
    MoveAfter,
    Schedule,
    Retries,
    PullSecret,
}

/// One name under which an option may be written.
pub(super) struct Spelling {
    pub name: &'static str,
    pub key: Key,
    /// The feature that a daemon needs in order to read this name, unless every release can.
    pub feature: Option<Feature>,
}

/// Every spelling of every option.
///
/// The order matters. Options are read in it, so where a unit names several machines, the earliest
/// spelling here counts. An option's first spelling is the one that messages use.
pub(super) const OPTIONS: &[Spelling] = &[
    in_every_release("MachineID", Key::MachineId),
    in_every_release("MachineOf", Key::MachineOf),
    in_every_release("MachineMetadata", Key::MachineMetadata),
    in_every_release("Conflicts", Key::Conflicts),
    in_every_release("Replaces", Key::Replaces),
    in_every_release("Global", Key::Global),
    in_every_release("Yield", Key::Yield),
    in_every_release("OnMachineLoss", Key::OnMachineLoss),
    in_every_release("Resources", Key::Resources),
    in_every_release("Spread", Key::Spread),
    // A health check may name a port.
    with_feature("Port", Key::Port, Feature::Services),
    in_every_release("HealthCheck", Key::HealthCheck),
    with_feature("Stateful", Key::Stateful, Feature::Stateful),
    with_feature("Overlap", Key::Overlap, Feature::Overlap),
    with_feature("Confine", Key::Confine, Feature::Confine),
    with_feature("File", Key::File, Feature::Inputs),
    with_feature("Artifact", Key::Artifact, Feature::Inputs),
    with_feature("Secret", Key::Secret, Feature::Inputs),
    with_feature("OnFileChange", Key::OnFileChange, Feature::Inputs),
    with_feature("Validate", Key::Validate, Feature::Inputs),
    with_feature("Provides", Key::Provides, Feature::Services),
    with_feature("Uses", Key::Uses, Feature::Services),
    with_feature("WaitFor", Key::WaitFor, Feature::Services),
    with_feature("LiveFile", Key::LiveFile, Feature::Services),
    with_feature("StopDelay", Key::StopDelay, Feature::Services),
    with_feature("Priority", Key::Priority, Feature::Priority),
    with_feature("OnUnhealthy", Key::OnUnhealthy, Feature::OnUnhealthy),
    with_feature("MoveAfter", Key::MoveAfter, Feature::MoveAfter),
    with_feature("Schedule", Key::Schedule, Feature::Jobs),
    with_feature("Retries", Key::Retries, Feature::Jobs),
    with_feature("PullSecret", Key::PullSecret, Feature::Containers),
    // These are fleet's deprecated spellings. A new option goes above them.
    in_every_release("X-ConditionMachineID", Key::MachineId),
    in_every_release("X-ConditionMachineBootID", Key::MachineId),
    in_every_release("X-ConditionMachineOf", Key::MachineOf),
    in_every_release("X-ConditionMachineMetadata", Key::MachineMetadata),
    in_every_release("X-Conflicts", Key::Conflicts),
];

const fn in_every_release(name: &'static str, key: Key) -> Spelling {
    Spelling { name, key, feature: None }
}

const fn with_feature(name: &'static str, key: Key, feature: Feature) -> Spelling {
    Spelling { name, key, feature: Some(feature) }
}

impl Key {
    /// The option that `name` is a spelling of.
    pub fn of(name: &str) -> Option<Self> {
        let spelling = OPTIONS.iter().find(|spelling| spelling.name == name)?;
        Some(spelling.key)
    }

    /// The name that the option has today.
    pub fn name(self) -> &'static str {
        let first = OPTIONS.iter().find(|spelling| spelling.key == self);
        first.map_or("", |spelling| spelling.name)
    }
}

/// Every name that the section takes, the deprecated ones included.
pub(super) fn option_names() -> impl Iterator<Item = &'static str> {
    OPTIONS.iter().map(|spelling| spelling.name)
}

/// Whether `[X-Fleet]` has an option of this name.
pub(crate) fn is_fleet_option(name: &str) -> bool {
    Key::of(name).is_some()
}

/// Whether the name is that of an option, and is also a word that other tools use for their own.
pub(crate) fn is_common_word(name: &str) -> bool {
    use Key::*;
    matches!(
        Key::of(name),
        Some(
            File | Artifact
                | Secret
                | Validate
                | Port
                | Provides
                | Uses
                | WaitFor
                | StopDelay
                | Priority
                | Schedule
                | Retries
        )
    )
}

/// The name that an option has today, given any spelling. An unknown name stays as it is.
pub(crate) fn current_spelling(name: &str) -> &str {
    match Key::of(name) {
        Some(key) => key.name(),
        None => name,
    }
}
