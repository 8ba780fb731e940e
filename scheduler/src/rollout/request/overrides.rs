//! Keeps an apply from taking back, unasked, what an earlier `--set` has set.

use std::collections::BTreeMap;

use fleet_model::stack::{InvalidStack, Revision, StackName};

use super::options::EarlierValues;
use crate::rollout::input::RolloutInput;

/// Refuses or warns, as `choice` says, if `next` would take back an earlier override.
pub(super) fn check(
    input: RolloutInput,
    name: &StackName,
    next: &Revision,
    choice: EarlierValues,
    warnings: &mut Vec<String>,
) -> Result<(), InvalidStack> {
    let dropped = dropped(input, name, next);
    if dropped.is_empty() {
        return Ok(());
    }
    match choice {
        EarlierValues::Refuse => return Err(InvalidStack(objection(name, &dropped))),
        EarlierValues::Warn => warnings.push(objection(name, &dropped)),
        EarlierValues::Keep | EarlierValues::Drop => {}
    }
    Ok(())
}

/// The earlier overrides that `next` does not repeat, and whose variables would therefore change.
pub(super) fn dropped(
    input: RolloutInput,
    name: &StackName,
    next: &Revision,
) -> BTreeMap<String, String> {
    let Some(earlier) = input.revision_in_force(name) else { return BTreeMap::new() };
    let is_repeated = |key| next.source.iter().any(|source| source.overrides.contains_key(key));
    // A variable that is no longer declared cannot be kept, so it does not count as changed.
    let changes = |key| next.vars.get(key).is_some_and(|new| Some(new) != earlier.vars.get(key));
    let overrides = earlier.source.iter().flat_map(|source| &source.overrides);
    let dropped = overrides.filter(|(key, _)| !is_repeated(*key) && changes(*key));
    dropped.map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// Names the values, and the two ways on.
fn objection(name: &StackName, dropped: &BTreeMap<String, String>) -> String {
    let flags: Vec<_> = dropped.iter().map(|(key, value)| format!("--set {key}={value}")).collect();
    format!(
        "{name} was applied with {}, which this would take back. To keep that, add --reuse-values or put it in the file. To drop it, add --reset-values",
        flags.join(" ")
    )
}
