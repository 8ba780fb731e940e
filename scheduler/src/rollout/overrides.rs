//! Keeping an apply from taking back, unasked, what an earlier `--set` has set.

use std::collections::BTreeMap;

use fleet_model::stack::{Catalog, Revision, StackName};

/// What an apply does with the values of earlier `--set`s that it does not repeat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EarlierValues {
    #[default]
    Refuse,
    /// For a dry run, which shows what dropping them would do.
    Warn,
    Keep,
    Drop,
}

/// The earlier overrides that `next` does not repeat, and whose variables would therefore change.
pub(super) fn dropped(
    catalog: &Catalog,
    name: &StackName,
    next: &Revision,
) -> BTreeMap<String, String> {
    let Some(stack) = catalog.stacks.get(name) else { return BTreeMap::new() };
    let rollout = &stack.rollout;
    let is_going_out = rollout.state.is_open() && rollout.purpose.declares() && !rollout.back;
    let in_force = if is_going_out { Some(rollout.revision) } else { stack.current };
    let Some(earlier) = in_force.and_then(|id| catalog.revision(name, id)) else {
        return BTreeMap::new();
    };
    let is_repeated = |key| next.source.iter().any(|source| source.overrides.contains_key(key));
    // A variable that is no longer declared cannot be kept.
    let changes = |key| next.vars.get(key).is_some_and(|new| Some(new) != earlier.vars.get(key));
    let overrides = earlier.source.iter().flat_map(|source| &source.overrides);
    let dropped = overrides.filter(|(key, _)| !is_repeated(*key) && changes(*key));
    dropped.map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// Names the values, and the two ways on.
pub(super) fn objection(name: &StackName, dropped: &BTreeMap<String, String>) -> String {
    let flags: Vec<_> = dropped.iter().map(|(key, value)| format!("--set {key}={value}")).collect();
    format!(
        "{name} was applied with {}, which this would take back. To keep that, add --reuse-values or put it in the file. To drop it, add --reset-values",
        flags.join(" ")
    )
}
