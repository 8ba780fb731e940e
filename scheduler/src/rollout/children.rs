//! Child stacks follow their parent: to its new variables, one child at a time, and into deletion.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::stack::{
    InvalidStack, Purpose, Rendered, Revision, Source, Stack, StackName, StackWrite, State, Vars,
};

use super::input::{RolloutInput, Stamp};
use super::revision::{UnownedUnits, begin_rollout, complete, deletion, has_same_units};

/// All that decides what a child stack renders to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RenderInput {
    /// The child's stack file and templates.
    pub source: Source,
    /// The parent's variables.
    pub inherited: Vars,
}

/// The result of rendering a child stack.
pub struct FinishedRender {
    /// What was rendered. The result is of no use once the child or its parent has changed.
    pub input: RenderInput,
    /// The revision and its files, or why the child cannot be rendered.
    pub outcome: Result<Rendered, InvalidStack>,
}

/// The renders that earlier passes asked for, by child.
pub type FinishedRenders = BTreeMap<StackName, FinishedRender>;

/// One pass over the child stacks. It runs no template: it asks for a render, and a later pass
/// uses the result.
pub(super) struct ChildUpdates<'a> {
    input: RolloutInput<'a>,
    stamp: Stamp,
    finished_renders: &'a FinishedRenders,
    /// The parents for which this pass has chosen a child.
    busy_parents: BTreeSet<&'a StackName>,
    /// The renders that this pass has used or is waiting for.
    pub wanted_renders: BTreeMap<StackName, RenderInput>,
}

impl<'a> ChildUpdates<'a> {
    pub fn new(
        input: RolloutInput<'a>,
        finished_renders: &'a FinishedRenders,
        stamp: Stamp,
    ) -> Self {
        Self {
            input,
            stamp,
            finished_renders,
            busy_parents: BTreeSet::new(),
            wanted_renders: BTreeMap::new(),
        }
    }

    /// Returns the write with which the stack follows its parent, if one is due in this pass.
    pub fn follow_parent(&mut self, name: &StackName, child: &'a Stack) -> Option<StackWrite> {
        let catalog = self.input.catalog;
        let parent_name = child.parent.as_ref()?;
        let parent = catalog.stacks.get(parent_name)?;
        if parent.is_being_deleted() {
            return self.follow_deletion(name, child, parent);
        }
        if !child.is_due(parent) {
            return None;
        }
        let is_siblings_turn = self.busy_parents.contains(parent_name)
            || catalog.children(parent_name).any(|(_, sibling)| sibling.is_following());
        if is_siblings_turn {
            return None;
        }
        self.busy_parents.insert(parent_name);
        self.follow_variables(name, child, &parent.vars)
    }

    fn follow_deletion(
        &self,
        name: &StackName,
        child: &Stack,
        parent: &Stack,
    ) -> Option<StackWrite> {
        if parent.rollout.state != State::Rolling || child.is_being_deleted() {
            return None;
        }
        let revision = deletion(self.input, name);
        Some(begin_rollout(self.input, name, revision, Purpose::Delete, self.stamp))
    }

    /// Returns `None` until the child has been rendered with the variables.
    fn follow_variables(
        &mut self,
        name: &StackName,
        child: &Stack,
        inherited: &Vars,
    ) -> Option<StackWrite> {
        // Storing `tried` with a failure keeps this leader, and any later one, from trying again.
        let child = Stack { tried: inherited.clone(), follow_error: None, ..child.clone() };
        let write = match current_source(self.input, name, &child) {
            Ok((current, source)) => {
                let rendered = self.request_render(name, source, inherited)?;
                rendered.and_then(|next| self.update_child(name, &child, current, next))
            }
            Err(unreadable) => Err(unreadable),
        };
        Some(write.unwrap_or_else(|InvalidStack(why)| {
            StackWrite::of(name.clone(), Stack { follow_error: Some(why), ..child })
        }))
    }

    /// Asks for the render, and returns its outcome if that has come.
    fn request_render(
        &mut self,
        name: &StackName,
        source: &Source,
        inherited: &Vars,
    ) -> Option<Result<Rendered, InvalidStack>> {
        let wanted = RenderInput { source: source.clone(), inherited: inherited.clone() };
        let finished = self.finished_renders.get(name).filter(|render| render.input == wanted);
        self.wanted_renders.insert(name.clone(), wanted);
        finished.map(|render| render.outcome.clone())
    }

    /// Begins a rollout of `next`, unless only the child's variables change.
    fn update_child(
        &self,
        name: &StackName,
        child: &Stack,
        current: &Revision,
        Rendered { revision: next, files, .. }: Rendered,
    ) -> Result<StackWrite, InvalidStack> {
        if has_same_units(current, &next) && !child.rollout.state.is_open() {
            return Ok(amend_variables(name, child, current, next));
        }
        let revision = complete(self.input, name, next, UnownedUnits::Refuse)?;
        Ok(StackWrite {
            files,
            ..begin_rollout(self.input, name, revision, Purpose::Follow, self.stamp)
        })
    }
}

/// Gives the child the variables of `next` with no rollout. Its current revision gets them too,
/// because an undo that comes back to that revision must not bring older variables with it.
fn amend_variables(
    name: &StackName,
    child: &Stack,
    current: &Revision,
    next: Revision,
) -> StackWrite {
    let Revision { vars, inherited, .. } = next;
    let amended = Revision { vars: vars.clone(), inherited: inherited.clone(), ..current.clone() };
    let mut write = StackWrite::of(name.clone(), Stack { vars, inherited, ..child.clone() });
    write.revision = child.current.map(|id| (id, amended.into()));
    write
}

/// Returns the child's current revision, and the source that it was rendered from.
pub(super) fn current_source<'a>(
    input: RolloutInput<'a>,
    name: &StackName,
    child: &Stack,
) -> Result<(&'a Revision, &'a Source), InvalidStack> {
    match input.current_revision(name, child) {
        Some(current @ Revision { source: Some(source), .. }) => Ok((current, source)),
        _ => Err(InvalidStack(
            "the record of its current revision cannot be read; apply its file again".into(),
        )),
    }
}
