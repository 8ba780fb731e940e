//! What operators ask for, checked whole before anything is written.

use std::collections::BTreeSet;
use std::sync::Arc;

use fleet_model::stack::{
    Catalog, Change, Instance, InvalidStack, Outline, Policy, Purpose, Renderer, Revision,
    RevisionId, Settings, Source, Stack, StackError, StackName, StackWrite, State, Vars,
};
use fleet_model::{FailureDomain, UnitName, UnitSpec};

use super::draft::{begin, complete, found, removal};
use super::{Scene, Stamp, adhoc, foresee};

pub enum Order {
    Apply(Source),
    /// A unit file that is in no stack.
    Update(Arc<UnitSpec>),
    Scale {
        template: UnitName,
        count: u32,
        local: Option<Arc<UnitSpec>>,
    },
    Restart(Vec<UnitName>),
    /// To that revision, or else to what was there before the current one.
    Undo(StackName, Option<RevisionId>),
    Retry(StackName),
    Delete {
        stack: StackName,
        cascade: bool,
    },
}

#[derive(Clone, Default)]
pub struct Terms {
    pub supersede: bool,
    pub adopt: bool,
    /// Overrides every group's policy, for this rollout.
    pub policy: Settings,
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
    scene: Scene,
    order: &Order,
    terms: &Terms,
    stamp: Stamp,
    renderer: &dyn Renderer,
) -> Result<Draft, StackError> {
    let mut warnings = Vec::new();
    let (name, purpose, declared) = declare(scene, order, renderer, &mut warnings)?;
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
    let mut revision = match purpose {
        Purpose::Delete => removal(scene, &name),
        Purpose::Restart => found(scene, &name, declared, false)?,
        _ => complete(scene, &name, declared, terms.adopt)?,
    };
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
    let is_needless = purpose.declares()
        && open.is_none()
        && unfinished.is_empty()
        && heeded.into_iter().all(is_settled)
        && (!name.is_declared()
            || stored.is_some_and(|stack| is_current(scene.catalog, &name, stack, &revision)));
    let write = (!is_needless && !has_nobody)
        .then(|| begin(scene, &name, revision.clone(), purpose, stamp));
    Ok(Draft { name, revision, ignored, unfinished, warnings, children, write })
}

/// Whether the stack has these files and variables already.
fn is_current(catalog: &Catalog, name: &StackName, stack: &Stack, next: &Revision) -> bool {
    let placeless = |revision: &Revision| {
        revision.source.clone().map(|source| Source { origin: String::new(), ..source })
    };
    let current = stack.current.and_then(|id| catalog.revision(name, id));
    current.is_some_and(|current| placeless(current) == placeless(next))
        && stack.vars == next.vars
        && stack.inherited == next.inherited
}

fn declare(
    scene: Scene,
    order: &Order,
    renderer: &dyn Renderer,
    warnings: &mut Vec<String>,
) -> Result<(StackName, Purpose, Revision), StackError> {
    let catalog = scene.catalog;
    let mut apply = |source: &Source| {
        let outline = renderer.outline(source)?;
        let rendered = renderer.render(source, &inheritance(catalog, source, &outline)?)?;
        warnings.extend(rendered.warnings);
        Ok::<_, StackError>((outline.name, Purpose::Apply, rendered.revision))
    };
    Ok(match order {
        Order::Apply(source) => apply(source)?,
        Order::Update(spec) => {
            (StackName::of(&spec.name), Purpose::Apply, adhoc::update(scene, spec))
        }
        Order::Scale { template, count, local } => (
            StackName::of(template),
            Purpose::Scale,
            adhoc::scale(scene, template, *count, local.as_deref())?,
        ),
        Order::Restart(units) => adhoc::restart(scene, units)
            .map(|(name, revision)| (name, Purpose::Restart, revision))?,
        Order::Undo(name, to) => {
            (name.clone(), Purpose::Undo, earlier(scene, name, *to, warnings)?)
        }
        Order::Retry(name) => {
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
        Order::Delete { stack, cascade } => {
            check_deletion(catalog, stack, *cascade)?;
            (stack.clone(), Purpose::Delete, Revision::default())
        }
    })
}

fn known<'a>(catalog: &'a Catalog, name: &StackName) -> Result<&'a Stack, InvalidStack> {
    catalog.stacks.get(name).ok_or_else(|| catalog.lacks(name))
}

fn stored<'a>(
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

fn earlier(
    scene: Scene,
    name: &StackName,
    to: Option<RevisionId>,
    warnings: &mut Vec<String>,
) -> Result<Revision, InvalidStack> {
    let (catalog, refuse) = (scene.catalog, |why: String| Err(InvalidStack(why)));
    let stack = known(catalog, name)?;
    let id = match (name.is_declared(), to, stack.current) {
        (false, Some(_), _) => {
            return refuse(format!("--to is for stacks; for {name}, apply the file that you want"));
        }
        (false, None, Some(current)) => {
            return Ok(adhoc::inverse(scene, stored(catalog, name, current)?));
        }
        (_, to, _) => to.or(stack.previous),
    };
    let Some(id) = id else {
        return refuse(format!("{name} has no earlier revision to go back to"));
    };
    let revision = stored(catalog, name, id)?;
    if revision.source.is_none() {
        return refuse(format!(
            "revision {id} of {name} declares no units; see `fleetctl rollout history {name}`"
        ));
    }
    if let Some(parent) = &revision.parent {
        check_parent(catalog, name, parent).map_err(InvalidStack)?;
    }
    if let (Some(current), None, State::RolledBack) = (stack.current, to, stack.rollout.state) {
        warnings.push(format!("the last rollout was rolled back already, so this goes further: from revision {current} to revision {id}"));
    }
    Ok(revision.declaration())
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
