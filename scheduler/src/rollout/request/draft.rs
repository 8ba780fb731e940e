//! Works out all that a request would do. A dry run shows the result, and a real run stores it.

use std::collections::BTreeSet;

use fleet_model::stack::{
    Change, InvalidStack, Policy, Purpose, Renderer, Revision, Stack, StackError, StackName,
    StackWrite,
};
use fleet_model::{FileContents, UnitName, UnitSpec};

use super::declaration::{Declaration, declare};
use super::options::{RolloutOptions, RolloutRequest};
use super::preview::Descendants;
use super::{overrides, preview, team};
use crate::rollout::input::{RolloutInput, Stamp};
use crate::rollout::revision::{
    UnownedUnits, begin_rollout, complete, complete_without_removals, deletion, has_same_source,
};

/// A rollout that has been checked, and not yet stored.
pub struct Draft {
    /// The stack that it belongs to.
    pub name: StackName,
    /// What each unit is, and what it is to be.
    pub revision: Revision,
    /// The files that have been rendered, for it and for its descendants.
    pub files: FileContents,
    /// The units that it would skip, because they or others of their instance are ignored.
    pub ignored: BTreeSet<UnitName>,
    /// The units that an earlier rollout left unfinished, which it would see to.
    pub unfinished: BTreeSet<UnitName>,
    /// What the operator should know, though it does not stand in the way.
    pub warnings: Vec<String>,
    /// The descendants that would roll in turn.
    pub children: Vec<(StackName, Revision)>,
    /// The write that begins it, or `None` if there is nothing to do.
    pub write: Option<StackWrite>,
}

/// Checks a request, and works out all that it would do. Any template is run by `renderer`.
pub fn draft(
    input: RolloutInput,
    request: &RolloutRequest,
    options: &RolloutOptions,
    stamp: Stamp,
    renderer: &dyn Renderer,
) -> Result<Draft, StackError> {
    if let Some(team) = &options.team {
        team::check_request(team, request, options)?;
    }
    let mut warnings = Vec::new();
    let Declaration { name, purpose, revision, back_to, mut files } =
        declare(input, request, options, renderer, &mut warnings)?;
    match &options.team {
        Some(team) if purpose == Purpose::Restart => team::check_owns(team, &name)?,
        Some(team) => team::check_family(team, input, &name, revision.parent.as_ref())?,
        None => {}
    }
    if !options.supersede && purpose != Purpose::Delete {
        check_no_open_rollout(input, &name)?;
    }
    if matches!(request, RolloutRequest::Apply(_)) {
        overrides::check(input, &name, &revision, options.earlier_values, &mut warnings)?;
    }
    let revision = checked_revision(input, &name, purpose, revision, options)?;
    // A restart declares nothing new.
    if let Some(team) = options.team.as_ref().filter(|_| purpose != Purpose::Restart) {
        warnings.extend(team::check_units(team, input, &name, &revision)?);
    }

    warnings.extend(preview::unknown_zone_keys(input, &revision));
    warnings.extend(preview::unplaceable_units(input, &revision));
    let Descendants { rollouts: children, files: childrens_files } =
        preview::descendants(input, &name, purpose, &revision.vars, renderer, &mut warnings);
    files.merge(&childrens_files);
    if !children.is_empty() && !options.policy.is_empty() {
        let warning = format!("the pace that is given is for {name} alone; each child has its own");
        warnings.push(warning);
    }

    let work = Work::of(input, &name, &revision);
    let is_needed = match purpose {
        Purpose::Delete => true,
        Purpose::Restart => !work.changes.is_empty(),
        // This undo is stored even if it changes nothing, or the next one would go no further.
        _ if back_to.is_some() && !name.is_declared() => true,
        _ => !is_up_to_date(input, &name, &revision, &work),
    };
    let mut write =
        is_needed.then(|| begin_rollout(input, &name, revision.clone(), purpose, stamp));
    if let Some(StackWrite { stack: Some(stack), .. }) = &mut write {
        stack.rollout.back_to = back_to;
    }
    let Work { ignored, unfinished, .. } = work;
    Ok(Draft { name, revision, files, ignored, unfinished, warnings, children, write })
}

fn check_no_open_rollout(input: RolloutInput, name: &StackName) -> Result<(), InvalidStack> {
    match input.catalog.stacks.get(name) {
        Some(Stack { rollout, .. }) if rollout.state.is_open() => Err(InvalidStack(format!(
            "revision {} of {name} is {}; see `fleetctl rollout status {name}`, and finish or undo it, or apply with --supersede",
            rollout.revision,
            rollout.status()
        ))),
        _ => Ok(()),
    }
}

/// Completes and checks the declared revision, and gives it the pace that the flags ask for.
fn checked_revision(
    input: RolloutInput,
    name: &StackName,
    purpose: Purpose,
    declared: Revision,
    options: &RolloutOptions,
) -> Result<Revision, InvalidStack> {
    let unowned = if options.adopt { UnownedUnits::Adopt } else { UnownedUnits::Refuse };
    let mut revision = match purpose {
        Purpose::Delete => deletion(input, name),
        Purpose::Restart => complete_without_removals(input, name, declared, UnownedUnits::Refuse)?,
        _ => complete(input, name, declared, unowned)?,
    };
    if matches!(purpose, Purpose::Apply | Purpose::Scale) {
        check_metadata_is_unambiguous(input, &revision)?;
    }
    // The leader trusts a stored pace, so a bad flag must be refused here.
    Policy::default().with(&options.policy)?;
    revision.pace = options.policy.clone();
    Ok(revision)
}

/// Fails for a new text whose `MachineMetadata=` could be read either way on a live machine.
fn check_metadata_is_unambiguous(
    input: RolloutInput,
    revision: &Revision,
) -> Result<(), InvalidStack> {
    let mut checked_texts = BTreeSet::new();
    for Change { name, before, after, .. } in revision.changes() {
        let Some(after) = after else { continue };
        if before.as_ref().is_some_and(|before| before.file.hash() == after.file.hash()) {
            continue;
        }
        let is_first_use = checked_texts.insert(after.file.id());
        if !is_first_use {
            continue;
        }
        let spec = UnitSpec::new(name.clone(), after.file.clone())
            .map_err(|problem| InvalidStack(format!("{name}: {problem}")))?;
        let mut machines = input.cluster.machines.values();
        if let Some(why) = machines.find_map(|machine| machine.ambiguity(&spec)) {
            return Err(InvalidStack(why));
        }
    }
    Ok(())
}

/// A revision's units, sorted by what its rollout would do with them.
struct Work<'a> {
    /// The changes that it would not skip.
    changes: Vec<&'a Change>,
    /// See [`Draft::ignored`].
    ignored: BTreeSet<UnitName>,
    /// See [`Draft::unfinished`].
    unfinished: BTreeSet<UnitName>,
}

impl<'a> Work<'a> {
    fn of(input: RolloutInput, name: &StackName, revision: &'a Revision) -> Self {
        let catalog = input.catalog;
        let mut changes = Vec::new();
        let mut ignored = BTreeSet::new();
        for instance in revision.groups.iter().flat_map(|group| &group.instances) {
            if instance.changes().any(|change| catalog.ownership(&change.name).ignored) {
                ignored.extend(instance.changes().map(|change| change.name.clone()));
            } else {
                changes.extend(instance.changes());
            }
        }

        let stack = catalog.stacks.get(name);
        let unconfirmed: BTreeSet<_> = stack.into_iter().flat_map(Stack::unconfirmed).collect();
        let is_unfinished = |unit: &&UnitName| {
            unconfirmed.contains(unit) || catalog.ownership(unit).rolling.is_some()
        };
        let units = changes.iter().map(|change| &change.name);
        let unfinished = units.filter(is_unfinished).cloned().collect();
        Self { changes, ignored, unfinished }
    }
}

/// Whether a rollout of the revision would change nothing, not even the stack's own record.
fn is_up_to_date(input: RolloutInput, name: &StackName, revision: &Revision, work: &Work) -> bool {
    let stack = input.catalog.stacks.get(name);
    if stack.is_some_and(|stack| stack.rollout.state.is_open()) || !work.unfinished.is_empty() {
        return false;
    }
    let is_unchanged = |change: &&Change| {
        let has_owner = input.catalog.ownership(&change.name).owner.is_some();
        change.before == change.after && has_owner == name.is_declared()
    };
    if !work.changes.iter().all(is_unchanged) {
        return false;
    }
    !name.is_declared() || stack.is_some_and(|stack| has_same_source(input, name, stack, revision))
}
