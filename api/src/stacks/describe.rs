//! Tells a client what a drafted rollout will do.

use std::collections::BTreeSet;

use fleet_model::stack::{Revision, Vars};
use fleet_model::{ContentDigest, FileChange, UnitName};
use fleet_proto::v1 as pb;
use fleet_registry::Records;
use fleet_scheduler::rollout::Draft;

/// The records must be those that the draft was made from.
pub(super) fn describe_draft(records: &Records, draft: &Draft) -> pb::RollResponse {
    let stack = draft.write.as_ref().and_then(|write| write.stack.as_ref());
    let children =
        draft.children.iter().map(|(name, revision)| (name.to_string(), revision.into()));
    let mut warnings = draft.warnings.clone();
    warnings.extend(unchanged_unit_warnings(records, draft));
    pb::RollResponse {
        name: draft.name.to_string(),
        revision: Some((&draft.revision).into()),
        rollout: stack.map(|stack| (&stack.rollout).into()),
        ignored: draft.ignored.iter().map(UnitName::to_string).collect(),
        unfinished: draft.unfinished.iter().map(UnitName::to_string).collect(),
        warnings,
        variables: changed_variables(records, draft),
        children: children.collect(),
        destroyed: Vec::new(),
        file_contents: Vec::new(),
    }
}

/// The files that a unit has on one side of a change, and does not have at that path on the other.
pub(super) fn changed_files<'a>(
    revisions: impl Iterator<Item = &'a Revision>,
) -> BTreeSet<ContentDigest> {
    let mut digests = BTreeSet::new();
    for change in revisions.flat_map(Revision::changes) {
        let Some((before, after)) = change.before.as_ref().zip(change.after.as_ref()) else {
            continue;
        };
        for FileChange { old, new, .. } in
            before.file.manifest().changed_files(after.file.manifest())
        {
            digests.extend(old.iter().chain(&new).map(|file| file.digest));
        }
    }
    digests
}

/// Names the units that the rollout leaves alone, and that are not well. Otherwise the client would
/// take "nothing to change" to mean that they are.
fn unchanged_unit_warnings(records: &Records, draft: &Draft) -> Vec<String> {
    let mut warnings = Vec::new();
    for change in draft.revision.changes() {
        let unit = &change.name;
        if change.has_effect() || draft.ignored.contains(unit) {
            continue;
        }
        if let Some(placement) = records.placement(unit)
            && placement.is_waiting()
        {
            warnings.push(format!("{unit} has no machine: {}", placement.reason));
        }
        let unready = records
            .statuses_of(unit)
            .find(|(_, status)| !status.is_ready() && status.refusal().is_none());
        if let Some((machine, status)) = unready {
            warnings.push(format!("{unit} is not ready on {}: {status}", machine.short()));
        }
    }
    warnings
}

/// A line for each variable that differs from the stack's current revision.
fn changed_variables(records: &Records, draft: &Draft) -> Vec<String> {
    // Only a revision that comes from a stack file has variables.
    if draft.revision.source.is_none() {
        return Vec::new();
    }
    match records.stacks().find(|(name, _)| **name == draft.name) {
        Some((_, stack)) => describe_differences(&stack.vars, &draft.revision.vars),
        None => Vec::new(),
    }
}

fn describe_differences(old: &Vars, new: &Vars) -> Vec<String> {
    let value_in =
        |vars: &Vars, key: &String| vars.get(key).map_or("unset".into(), ToString::to_string);
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let changed = keys.into_iter().filter(|key| old.get(*key) != new.get(*key));
    changed
        .map(|key| format!("{key} from {} to {}", value_in(old, key), value_in(new, key)))
        .collect()
}
