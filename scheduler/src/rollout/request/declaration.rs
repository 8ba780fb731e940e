//! Works out what a request asks for, with no regard yet to what the units are now.

use fleet_model::FileContents;
use fleet_model::stack::{
    Catalog, InvalidStack, Outline, Purpose, Renderer, Revision, RevisionId, Source, StackError,
    StackName, State, Vars,
};

use super::options::{EarlierValues, RolloutOptions, RolloutRequest};
use super::undo::Undo;
use super::{adhoc, overrides, team, undo};
use crate::rollout::input::RolloutInput;

/// What a request asks for.
pub(super) struct Declaration {
    /// The stack that the rollout belongs to.
    pub name: StackName,
    pub purpose: Purpose,
    /// What the units are to be. It has yet to be completed.
    pub revision: Revision,
    /// See [`Undo::back_to`].
    pub back_to: Option<RevisionId>,
    /// The files that have been rendered for it.
    pub files: FileContents,
}

impl Declaration {
    fn new(name: StackName, purpose: Purpose, revision: Revision) -> Self {
        Self { name, purpose, revision, back_to: None, files: FileContents::default() }
    }
}

/// Turns any kind of request into a declaration.
pub(super) fn declare(
    input: RolloutInput,
    request: &RolloutRequest,
    options: &RolloutOptions,
    renderer: &dyn Renderer,
    warnings: &mut Vec<String>,
) -> Result<Declaration, StackError> {
    match request {
        RolloutRequest::Apply(source) => {
            let outline = renderer.outline(source)?;
            let machines = options.machines(input.confinement(&outline.name));
            let source = Source { machines, ..source.clone() };
            render(input, source, outline, options, renderer, warnings)
        }
        RolloutRequest::Retry(name) => {
            let earlier = source_to_retry(input, name)?;
            let machines = options.machines(earlier.machines.as_ref());
            let source = Source { machines, ..earlier.clone() };
            render(input, source, renderer.outline(earlier)?, options, renderer, warnings)
        }
        RolloutRequest::Update(spec) => {
            let revision = adhoc::update(input, spec);
            Ok(Declaration::new(StackName::of(&spec.name), Purpose::Apply, revision))
        }
        RolloutRequest::Scale { template, count, local } => {
            let revision = adhoc::scale(input, template, *count, local.as_deref())?;
            Ok(Declaration::new(StackName::of(template), Purpose::Scale, revision))
        }
        RolloutRequest::Restart(units) => {
            let (name, revision) = adhoc::restart(input, units)?;
            Ok(Declaration::new(name, Purpose::Restart, revision))
        }
        RolloutRequest::Undo(name, to) => {
            let Undo { revision, back_to } = undo::declare(input, name, *to, warnings)?;
            Ok(Declaration { back_to, ..Declaration::new(name.clone(), Purpose::Undo, revision) })
        }
        RolloutRequest::Delete { stack, cascade } => {
            check_is_stack(input, stack)?;
            if !cascade {
                check_childless(input.catalog, stack)?;
            }
            check_nothing_ignored(input.catalog, stack)?;
            Ok(Declaration::new(stack.clone(), Purpose::Delete, Revision::default()))
        }
    }
}

/// Renders a stack file with its parent's present variables.
fn render(
    input: RolloutInput,
    mut source: Source,
    outline: Outline,
    options: &RolloutOptions,
    renderer: &dyn Renderer,
    warnings: &mut Vec<String>,
) -> Result<Declaration, StackError> {
    // A template's error could quote the variables of a parent that the caller may not read.
    if let Some(team) = &options.team {
        team::check_family(team, input, &outline.name, outline.parent.as_ref())?;
    }
    let inherited = inherited_vars(input, &source, &outline)?;
    let mut rendered = renderer.render(&source, &inherited)?;
    if options.earlier_values == EarlierValues::Keep {
        // Only a first render shows which of the earlier values would be lost.
        let dropped = overrides::dropped(input, &outline.name, &rendered.revision);

        source.overrides.extend(dropped);
        rendered = renderer.render(&source, &inherited)?;
    }
    warnings.extend(rendered.warnings);
    let declaration = Declaration::new(outline.name, Purpose::Apply, rendered.revision);
    Ok(Declaration { files: rendered.files, ..declaration })
}

fn inherited_vars(
    input: RolloutInput,
    source: &Source,
    outline: &Outline,
) -> Result<Vars, InvalidStack> {
    let Some(parent) = &outline.parent else { return Ok(Vars::new()) };
    match input.check_parent(&outline.name, parent) {
        Ok(parent) => Ok(parent.vars.clone()),
        Err(why) => Err(InvalidStack(format!("{}: {why}", source.line(outline.parent_line)))),
    }
}

/// The files of the stack's last change, if that did not go through. Otherwise the stack can only
/// be behind its parent, and its current files are rendered again.
fn source_to_retry<'a>(
    input: RolloutInput<'a>,
    name: &StackName,
) -> Result<&'a Source, InvalidStack> {
    let stack = input.require_stack(name)?;
    let last_change = stack.rollouts().rev().find(|rollout| rollout.purpose.declares());
    let failed =
        last_change.filter(|rollout| rollout.state != State::Done && stack.follow_error.is_none());
    let Some(id) = failed.map(|rollout| rollout.revision).or(stack.current) else {
        return Err(InvalidStack(format!("{name} has had no change to try again")));
    };
    let revision = input.require_revision(name, id)?;
    revision.source.as_ref().ok_or_else(|| {
        InvalidStack(format!("{name} has no stack file, so repeat the command that failed"))
    })
}

/// A stack whose record cannot be read passes, so that it can still be deleted.
fn check_is_stack(input: RolloutInput, name: &StackName) -> Result<(), InvalidStack> {
    if !name.is_declared() {
        let why = format!("{name} is a unit, and no stack; use `fleetctl destroy`");
        return Err(InvalidStack(why));
    }
    if !input.catalog.unreadable.contains(name) {
        input.require_stack(name)?;
    }
    Ok(())
}

fn check_childless(catalog: &Catalog, name: &StackName) -> Result<(), InvalidStack> {
    let children: Vec<_> = catalog.children(name).map(|(child, _)| child.as_str()).collect();
    if children.is_empty() {
        return Ok(());
    }
    let children = children.join(", ");
    Err(InvalidStack(format!("{name} is the parent of {children}; to delete all, add --cascade")))
}

/// Fails if the stack, or a descendant, has a unit that the deletion would skip.
fn check_nothing_ignored(catalog: &Catalog, name: &StackName) -> Result<(), InvalidStack> {
    let is_deleted = |owner| Catalog::is_within(&catalog.stacks, owner, name);
    for (unit, ownership) in &catalog.ownerships {
        if ownership.ignored && ownership.owner.as_ref().is_some_and(is_deleted) {
            return Err(InvalidStack(format!(
                "{unit} is ignored, so it would be left behind; unignore or destroy it first"
            )));
        }
    }
    Ok(())
}
