//! What operators ask for, checked whole before anything is written.

use std::collections::BTreeSet;
use std::sync::Arc;

use fleet_model::stack::{
    Catalog, Change, Instance, InvalidStack, Outline, Policy, PolicyValues, Purpose, Renderer,
    Revision, RevisionId, Source, Stack, StackError, StackName, StackWrite, State, Vars,
};
use fleet_model::{FailureDomain, UnitName, UnitSpec};

use super::draft::{begin, complete, found, removal};
use super::overrides::{self, EarlierValues};
use super::{RolloutInput, Stamp, adhoc, foresee, undo};

pub enum RolloutRequest {
    Apply(Source),
    /// A unit file that is in no stack.
    Update(Arc<UnitSpec>),
    Scale {
        template: UnitName,
        count: u32,
        local: Option<Arc<UnitSpec>>,
    },
    Restart(Vec<UnitName>),
    /// To that revision, or else to the release before the latest.
    Undo(StackName, Option<RevisionId>),
    Retry(StackName),
    Delete {
        stack: StackName,
        cascade: bool,
    },
}

#[derive(Clone, Default)]
pub struct RolloutOptions {
    pub supersede: bool,
    pub adopt: bool,
    pub earlier_values: EarlierValues,
    /// Overrides every group's policy, for this rollout.
    pub policy: PolicyValues,
}

pub struct Draft {
    pub name: StackName,
    pub revision: Revision,
    /// Units that it would pass by.
    pub ignored: BTreeSet<UnitName>,
    /// Units that an earlier rollout left unfinished, which it would see to.
    pub unfinished: BTreeSet<UnitName>,
    pub warnings: Vec<String>,
    /// The descendants that would roll in turn.
    pub children: Vec<(StackName, Revision)>,
    /// `None` if there is nothing to do.
    pub write: Option<StackWrite>,
}

/// Works out all that an order would do. Any template is run by `renderer`.
pub fn draft(
    scene: RolloutInput,
    order: &RolloutRequest,
    terms: &RolloutOptions,
    stamp: Stamp,
    renderer: &dyn Renderer,
) -> Result<Draft, StackError> {
    let mut warnings = Vec::new();
    let Declaration { name, purpose, revision: declared, back_to } =
        declare(scene, order, terms, renderer, &mut warnings)?;
    let stored = scene.catalog.stacks.get(&name);
    let open = stored.filter(|stack| stack.rollout.state.is_open());
    if let Some(Stack { rollout, .. }) =
        open.filter(|_| !terms.supersede && purpose != Purpose::Delete)
    {
        return Err(InvalidStack(format!(
            "revision {} of {name} is {}; see `fleetctl rollout status {name}`, and finish or undo it, or apply with --supersede",
            rollout.revision,
            rollout.status()
        )).into());
    }
    let dropped = overrides::dropped(scene.catalog, &name, &declared);
    if matches!(order, RolloutRequest::Apply(_)) && !dropped.is_empty() {
        let objection = overrides::objection(&name, &dropped);
        match terms.earlier_values {
            EarlierValues::Refuse => return Err(InvalidStack(objection).into()),
            EarlierValues::Warn => warnings.push(objection),
            EarlierValues::Keep | EarlierValues::Drop => {}
        }
    }
    let mut revision = match purpose {
        Purpose::Delete => removal(scene, &name),
        Purpose::Restart => found(scene, &name, declared, false)?,
        _ => complete(scene, &name, declared, terms.adopt)?,
    };
    if matches!(purpose, Purpose::Apply | Purpose::Scale) {
        refuse_ambiguity(scene, &revision)?;
    }
    Policy::default().with(&terms.policy)?;
    revision.pace = terms.policy.clone();
    for key in revision
        .groups
        .iter()
        .filter_map(|group| revision.policy(group).zone_key)
        .collect::<BTreeSet<_>>()
    {
        if FailureDomain::Metadata(key.clone())
            .check_against(scene.cluster.machines.values())
            .is_err()
        {
            warnings.push(format!("no machine has the metadata key {key}, so all are in one zone"));
        }
    }
    warnings.extend(foresee::homeless(scene, &revision));
    let children =
        foresee::descendants(scene, &name, purpose, &revision.vars, renderer, &mut warnings);
    if !children.is_empty() && !terms.policy.is_empty() {
        warnings
            .push(format!("the pace that is given is for {name} alone; each child has its own"));
    }
    let tags = |change: &Change| scene.catalog.tags(&change.name);
    let instances = revision.groups.iter().flat_map(|group| &group.instances);
    let (ignored, heeded): (Vec<&Instance>, Vec<_>) =
        instances.partition(|instance| instance.changes().any(|change| tags(change).ignored));
    let ignored =
        ignored.into_iter().flat_map(Instance::changes).map(|change| change.name.clone()).collect();
    let heeded: Vec<_> = heeded.into_iter().flat_map(Instance::changes).collect();
    let unverified: BTreeSet<_> = stored.into_iter().flat_map(Stack::unconfirmed).collect();
    let unfinished = heeded
        .iter()
        .filter(|change| unverified.contains(&change.name) || tags(change).rolling.is_some());
    let unfinished: BTreeSet<_> = unfinished.map(|change| change.name.clone()).collect();
    let is_settled = |change: &Change| {
        change.before == change.after && tags(change).owner.is_some() == name.is_declared()
    };
    let has_nobody = purpose == Purpose::Restart && heeded.is_empty();
    // It must be stored even if it changes nothing, or the next undo would go no further.
    let is_step_back = back_to.is_some() && !name.is_declared();
    let is_needless = purpose.declares()
        && !is_step_back
        && open.is_none()
        && unfinished.is_empty()
        && heeded.into_iter().all(is_settled)
        && (!name.is_declared()
            || stored.is_some_and(|stack| is_current(scene.catalog, &name, stack, &revision)));
    let mut write = (!is_needless && !has_nobody)
        .then(|| begin(scene, &name, revision.clone(), purpose, stamp));
    if let Some(stack) = write.as_mut().and_then(|write| write.stack.as_mut()) {
        stack.rollout.back_to = back_to;
    }
    Ok(Draft { name, revision, ignored, unfinished, warnings, children, write })
}

/// Fails for a new text whose `MachineMetadata=` could be read either way on a live machine.
fn refuse_ambiguity(scene: RolloutInput, revision: &Revision) -> Result<(), InvalidStack> {
    let mut seen = BTreeSet::new();
    for Change { name, before, after, .. } in revision.changes() {
        let Some(file) = after.as_ref().map(|after| &after.file) else { continue };
        if before.as_ref().is_some_and(|before| before.file.hash() == file.hash())
            || !seen.insert(file.id())
        {
            continue;
        }
        let spec = UnitSpec::new(name.clone(), file.clone())
            .map_err(|problem| InvalidStack(format!("{name}: {problem}")))?;
        if let Some(why) = scene.cluster.machines.values().find_map(|it| it.ambiguity(&spec)) {
            return Err(InvalidStack(why));
        }
    }
    Ok(())
}

/// Whether the stack has these files and variables already.
pub(super) fn is_current(
    catalog: &Catalog,
    name: &StackName,
    stack: &Stack,
    next: &Revision,
) -> bool {
    let placeless = |revision: &Revision| {
        revision.source.clone().map(|source| Source { origin: String::new(), ..source })
    };
    let current = stack.current.and_then(|id| catalog.revision(name, id));
    current.is_some_and(|current| placeless(current) == placeless(next))
        && stack.vars == next.vars
        && stack.inherited == next.inherited
}

/// What an order asks for, with no regard yet to what is there.
struct Declaration {
    name: StackName,
    purpose: Purpose,
    revision: Revision,
    back_to: Option<RevisionId>,
}

impl Declaration {
    fn new(name: StackName, purpose: Purpose, revision: Revision) -> Self {
        Self { name, purpose, revision, back_to: None }
    }
}

fn declare(
    scene: RolloutInput,
    order: &RolloutRequest,
    terms: &RolloutOptions,
    renderer: &dyn Renderer,
    warnings: &mut Vec<String>,
) -> Result<Declaration, StackError> {
    let catalog = scene.catalog;
    let mut apply = |source: &Source| {
        let outline = renderer.outline(source)?;
        let inherited = inheritance(catalog, source, &outline)?;
        let mut rendered = renderer.render(source, &inherited)?;
        if terms.earlier_values == EarlierValues::Keep {
            let mut source = source.clone();
            source.overrides.extend(overrides::dropped(catalog, &outline.name, &rendered.revision));
            rendered = renderer.render(&source, &inherited)?;
        }
        warnings.extend(rendered.warnings);
        Ok::<_, StackError>(Declaration::new(outline.name, Purpose::Apply, rendered.revision))
    };
    Ok(match order {
        RolloutRequest::Apply(source) => apply(source)?,
        RolloutRequest::Update(spec) => {
            Declaration::new(StackName::of(&spec.name), Purpose::Apply, adhoc::update(scene, spec))
        }
        RolloutRequest::Scale { template, count, local } => {
            let revision = adhoc::scale(scene, template, *count, local.as_deref())?;
            Declaration::new(StackName::of(template), Purpose::Scale, revision)
        }
        RolloutRequest::Restart(units) => {
            let (name, revision) = adhoc::restart(scene, units)?;
            Declaration::new(name, Purpose::Restart, revision)
        }
        RolloutRequest::Undo(name, to) => {
            let undo::Undo { revision, back_to } = undo::declare(scene, name, *to, warnings)?;
            Declaration { name: name.clone(), purpose: Purpose::Undo, revision, back_to }
        }
        RolloutRequest::Retry(name) => {
            let stack = known(catalog, name)?;
            let last = stack.rollouts().rev().find(|rollout| rollout.purpose.declares());
            let failed =
                last.filter(|rollout| rollout.state != State::Done && stack.trouble.is_none());
            let id = failed.map(|rollout| rollout.revision).or(stack.current);
            let revision = stored(
                catalog,
                name,
                id.ok_or_else(|| InvalidStack(format!("{name} has had no change to try again")))?,
            )?;
            let source = revision.source.as_ref().ok_or_else(|| {
                InvalidStack(format!("{name} has no stack file, so repeat the command that failed"))
            })?;
            apply(source)?
        }
        RolloutRequest::Delete { stack, cascade } => {
            check_deletion(catalog, stack, *cascade)?;
            Declaration::new(stack.clone(), Purpose::Delete, Revision::default())
        }
    })
}

pub(super) fn known<'a>(catalog: &'a Catalog, name: &StackName) -> Result<&'a Stack, InvalidStack> {
    catalog.stacks.get(name).ok_or_else(|| catalog.lacks(name))
}

pub(super) fn stored<'a>(
    catalog: &'a Catalog,
    name: &StackName,
    id: RevisionId,
) -> Result<&'a Revision, InvalidStack> {
    let missing = || {
        InvalidStack(format!(
            "{name} has no revision {id} that can be read; see `fleetctl rollout history {name}`"
        ))
    };
    Ok(catalog.revision(name, id).ok_or_else(missing)?)
}

fn inheritance(
    catalog: &Catalog,
    source: &Source,
    outline: &Outline,
) -> Result<Vars, InvalidStack> {
    let Some(parent) = &outline.parent else { return Ok(Vars::new()) };
    check_parent(catalog, &outline.name, parent)
        .map(|parent| parent.vars.clone())
        .map_err(|why| InvalidStack(format!("{}: {why}", source.line(outline.parent_line))))
}

pub(super) fn check_parent<'a>(
    catalog: &'a Catalog,
    name: &StackName,
    parent: &StackName,
) -> Result<&'a Stack, String> {
    if Catalog::is_within(&catalog.stacks, parent, name) {
        return Err(format!("with the parent {parent}, {name} would be its own ancestor"));
    }
    match catalog.stacks.get(parent) {
        None => Err(format!("the parent {parent} does not exist; apply it first")),
        Some(stack) if stack.is_being_deleted() => {
            Err(format!("the parent {parent} is being deleted"))
        }
        Some(Stack { current: None, .. }) => {
            Err(format!("the parent {parent} has yet to be rolled out in full"))
        }
        Some(stack) => Ok(stack),
    }
}

fn check_deletion(catalog: &Catalog, name: &StackName, cascade: bool) -> Result<(), InvalidStack> {
    let refuse = |why: String| Err(InvalidStack(why));
    if !name.is_declared() {
        return refuse(format!("{name} is a unit, and no stack; use `fleetctl destroy`"));
    }
    if !catalog.unreadable.contains(name) {
        known(catalog, name)?;
    }
    let children: Vec<_> = catalog.children(name).map(|(child, _)| child.as_str()).collect();
    if !cascade && !children.is_empty() {
        return refuse(format!(
            "{name} is the parent of {}; to delete all, add --cascade",
            children.join(", ")
        ));
    }
    let is_doomed = |owner| Catalog::is_within(&catalog.stacks, owner, name);
    match catalog
        .tags
        .iter()
        .find(|(_, tags)| tags.ignored && tags.owner.as_ref().is_some_and(is_doomed))
    {
        Some((unit, _)) => refuse(format!(
            "{unit} is ignored, so it would be left behind; unignore or destroy it first"
        )),
        None => Ok(()),
    }
}
