//! Reads a `[[group]]`'s own settings: whether it is enabled, its count and its policy.

use super::context::Context;
use super::files::RenderedUnit;
use crate::options::table::SECTION;
use crate::stack::error::InvalidStack;
use crate::stack::file::{GroupEntry, Table};
use crate::stack::policy::Policy;
use crate::stack::revision::Group;
use crate::stack::source::Source;
use crate::unit::spec::UnitSpec;

const MAX_COMPANIONS: usize = 16;

/// An enabled group whose files have yet to be rendered.
pub(super) struct CountedGroup<'a> {
    pub entry: &'a GroupEntry,
    pub policy: Policy,
    pub count: u32,
}

impl<'a> CountedGroup<'a> {
    /// Returns `None` if the group is disabled, or if the parent's unknown variables decide that or
    /// its count.
    pub fn read(
        context: &Context,
        entry: &'a GroupEntry,
        stack_policy: &Policy,
    ) -> Result<Option<Self>, InvalidStack> {
        let policy = read_policy(context.source, stack_policy.clone(), &entry.update)?;
        if context.if_certain(is_enabled(context, entry))? != Some(true) {
            return Ok(None);
        }
        if let Some(extra) = entry.with.get(MAX_COMPANIONS) {
            let why = format!("a unit can have {MAX_COMPANIONS} companions at most");
            return Err(context.source.error_at(extra.span(), why));
        }
        let count = context.if_certain(count(context, entry))?;
        Ok(count.map(|count| Self { entry, policy, count }))
    }

    /// The policy for a group of these units. The stack's `surge` is meant for the groups that can
    /// have one, whereas the group's own must be honoured.
    pub fn policy_for(
        &self,
        source: &Source,
        units: &[RenderedUnit],
    ) -> Result<Policy, InvalidStack> {
        let obstacle = units.iter().find_map(|unit| obstacle_to_surge(&unit.spec, units.len()));
        let Some(why) = obstacle.filter(|_| self.policy.surge) else {
            return Ok(self.policy.clone());
        };
        match self.entry.update.get("surge") {
            Some(written) => {
                Err(source.error_at(written.span(), format!("there can be no surge, as {why}")))
            }
            None => Ok(Policy { surge: false, ..self.policy.clone() }),
        }
    }

    /// Makes the main unit a job, if the group has `run = "once"`.
    pub fn apply_run(&self, source: &Source, main: &mut RenderedUnit) -> Result<(), InvalidStack> {
        let Some(written) = &self.entry.run else { return Ok(()) };
        let refuse = |why: String| Err(source.error_at(written.span(), why));
        if written.get_ref() != "once" {
            return refuse(format!("run cannot be {:?}; write \"once\"", written.get_ref()));
        }
        match main.spec.job() {
            None => main.append(SECTION, "Retries=0"),
            Some(job) if job.schedule.is_none() => Ok(()),
            Some(_) => refuse(format!("{} has a Schedule=, so it cannot run once", main.spec.name)),
        }
    }

    /// Fails if the main unit cannot have the group's number of instances.
    pub fn check_count(&self, source: &Source, main: &UnitSpec) -> Result<(), InvalidStack> {
        let name = &main.name;
        if main.placement.global && name.is_template() {
            let why = format!("{name} is global, so it has no instances; drop the @");
            return Err(source.error_at(self.entry.unit.span(), why));
        }
        let Some(written) = &self.entry.count else { return Ok(()) };
        if main.placement.global {
            let why = format!("{name} is global, so it has no count");
            return Err(source.error_at(written.span(), why));
        }
        if self.count != 1 && !name.is_template() {
            let why =
                format!("{name} is no template, so there is one of it; put an @ before its suffix");
            return Err(source.error_at(written.span(), why));
        }
        Ok(())
    }
}

/// Why no spare copy of the unit could serve in its place. Its instance has `unit_count` units.
fn obstacle_to_surge(spec: &UnitSpec, unit_count: usize) -> Option<String> {
    let why = if spec.placement.global {
        "is global"
    } else if spec.is_stateful() {
        "is stateful"
    } else if spec.is_job() || spec.runs_once() || spec.starts_jobs() {
        "is a job"
    } else if !spec.may_overlap() {
        "may not run twice; if it may, give it Overlap=true"
    } else if !spec.name.is_template() && unit_count > 1 {
        "is no template, and so cannot be copied together with its companions"
    } else {
        return None;
    };
    Some(format!("{} {why}", spec.name))
}

/// `policy`, with the keys of an `update` table set over it.
pub(super) fn read_policy(
    source: &Source,
    mut policy: Policy,
    update: &Table,
) -> Result<Policy, InvalidStack> {
    for (key, value) in update {
        let written = match value.get_ref() {
            toml::Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        policy.set(key, &written).map_err(|why| source.error_at(value.span(), why))?;
    }
    Ok(policy)
}

fn is_enabled(context: &Context, entry: &GroupEntry) -> Result<bool, InvalidStack> {
    let Some(written) = &entry.enabled else { return Ok(true) };
    let value = context.evaluate(written)?;
    bool::try_from(value.clone()).map_err(|_| {
        let why = format!("enabled must come to true or false, not {value:?}");
        context.source.error_at(written.span(), why)
    })
}

fn count(context: &Context, entry: &GroupEntry) -> Result<u32, InvalidStack> {
    let Some(written) = &entry.count else { return Ok(1) };
    let value = context.evaluate(written)?;
    let most = Group::MAX_INSTANCES;
    match u32::try_from(value.clone()) {
        // A boolean converts too, but is no count.
        Ok(count) if value.is_number() && count <= most => Ok(count),
        _ => {
            let why = format!("count must come to a whole number from 0 to {most}, not {value:?}");
            Err(context.source.error_at(written.span(), why))
        }
    }
}
