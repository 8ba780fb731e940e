//! Children follow their parent: to its new variables one at a time, and when it is deleted.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::stack::{
    InvalidStack, Purpose, Revision, Source, Stack, StackName, StackWrite, State, Vars,
};

use super::draft::{begin, complete, removal};
use super::{RolloutInput, Stamp};

/// All that decides what a child stack renders to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RenderInput {
    pub source: Source,
    pub inherited: Vars,
}

/// What a child stack has rendered to, or why it cannot be rendered.
pub struct FinishedRender {
    pub input: RenderInput,
    pub outcome: Result<Revision, InvalidStack>,
}

/// The renders that earlier passes asked for, by child.
pub type FinishedRenders = BTreeMap<StackName, FinishedRender>;

/// One pass over the child stacks. It runs no template: it asks for a render, and a later pass
/// uses the result.
pub(super) struct Cascade<'a> {
    scene: RolloutInput<'a>,
    stamp: Stamp,
    finished: &'a FinishedRenders,
    /// The parents for which this pass has chosen a child.
    busy_parents: BTreeSet<&'a StackName>,
    /// The renders that this pass has used or is waiting for.
    pub wanted: BTreeMap<StackName, RenderInput>,
}

impl<'a> Cascade<'a> {
    pub fn new(scene: RolloutInput<'a>, finished: &'a FinishedRenders, stamp: Stamp) -> Self {
        Self { scene, stamp, finished, busy_parents: BTreeSet::new(), wanted: BTreeMap::new() }
    }

    /// The write that is due, if any.
    pub fn follow_parent(&mut self, name: &StackName, stack: &'a Stack) -> Option<StackWrite> {
        let Self { scene, stamp, .. } = *self;
        let parent_name = stack.parent.as_ref()?;
        let parent = scene.catalog.stacks.get(parent_name)?;
        if parent.is_being_deleted() {
            let is_due = parent.rollout.state == State::Rolling && !stack.is_being_deleted();
            return is_due
                .then(|| begin(scene, name, removal(scene, name), Purpose::Delete, stamp));
        }

        if !stack.is_due(parent)
            || scene.catalog.children(parent_name).any(|(_, sibling)| sibling.is_following())
            || !self.busy_parents.insert(parent_name)
        {
            return None;
        }
        // Storing `tried` with a failure keeps this leader, and any later one, from trying again.
        let tried = Stack { tried: parent.vars.clone(), trouble: None, ..stack.clone() };
        let write = match current_source(scene, name, stack) {
            Ok((current, source)) => self
                .rendered(name, source, &parent.vars)?
                .and_then(|next| roll_to(scene, name, &tried, current, next, stamp)),
            Err(unreadable) => Err(unreadable),
        };
        Some(write.unwrap_or_else(|InvalidStack(why)| {
            StackWrite::of(name.clone(), Stack { trouble: Some(why), ..tried })
        }))
    }

    /// Asks for the render, and returns its outcome if that has come.
    fn rendered(
        &mut self,
        name: &StackName,
        source: &Source,
        inherited: &Vars,
    ) -> Option<Result<Revision, InvalidStack>> {
        let input = RenderInput { source: source.clone(), inherited: inherited.clone() };
        let finished = self.finished.get(name).filter(|finished| finished.input == input);
        self.wanted.insert(name.clone(), input);
        finished.map(|finished| finished.outcome.clone())
    }
}

fn roll_to(
    scene: RolloutInput,
    name: &StackName,
    stack: &Stack,
    current: &Revision,
    next: Revision,
    stamp: Stamp,
) -> Result<StackWrite, InvalidStack> {
    if has_same_units(current, &next) && !stack.rollout.state.is_open() {
        let Revision { vars, inherited, .. } = next;
        // An undo that comes back to this revision must not bring older variables with it.
        let amended = Revision {
            vars: vars.clone(),
            inherited: inherited.clone(),
            ..Revision::clone(current)
        };
        let revision = stack.current.map(|id| (id, amended.into()));
        return Ok(StackWrite {
            revision,
            ..StackWrite::of(name.clone(), Stack { vars, inherited, ..stack.clone() })
        });
    }
    Ok(begin(scene, name, complete(scene, name, next, false)?, Purpose::Follow, stamp))
}

/// The child's current revision, and the source that it was rendered from.
pub(super) fn current_source<'a>(
    scene: RolloutInput<'a>,
    name: &StackName,
    stack: &Stack,
) -> Result<(&'a Revision, &'a Source), InvalidStack> {
    let current = stack.current.and_then(|id| scene.catalog.revision(name, id));
    current.and_then(|current| Some((&**current, current.source.as_ref()?))).ok_or_else(|| {
        InvalidStack(
            "the record of its current revision cannot be read; apply its file again".into(),
        )
    })
}

pub(super) fn has_same_units(one: &Revision, other: &Revision) -> bool {
    let units = |revision: &Revision| -> BTreeMap<_, _> {
        revision
            .changes()
            .filter_map(|change| Some((change.name.clone(), change.after.clone()?)))
            .collect()
    };
    units(one) == units(other)
}
