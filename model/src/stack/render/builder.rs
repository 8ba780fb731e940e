//! Turns a stack file's groups into a revision's groups and instances.

use std::collections::{BTreeMap, BTreeSet};

use super::attachments::RenderedFiles;
use super::colocation::{bind_to_sockets, colocate, triggers};
use super::context::Context;
use super::files::{RenderedUnit, unit_name};
use super::groups::{CountedGroup, read_policy};
use crate::discovery::waits::check_waits;
use crate::lint::requirements::untied_requirements;
use crate::name::UnitName;
use crate::options::confinement::Confinement;
use crate::options::table::SECTION;
use crate::stack::error::InvalidStack;
use crate::stack::file::StackFile;
use crate::stack::name::{StackName, check_name};
use crate::stack::policy::Policy;
use crate::stack::revision::{Change, Group, Instance, UnitTarget};
use crate::stack::size::Size;
use crate::stack::vars::lost_digits;
use crate::unit::inputs::InvalidFiles;
use crate::unit::intent::DesiredState;
use crate::unit::spec::UnitSpec;

/// A revision that is being made.
pub(super) struct Builder<'a> {
    context: &'a Context<'a>,
    stack: &'a StackName,
    /// This is the size of all that is known of the revision so far.
    size: Size,
    /// These are the units of every instance so far.
    declared: BTreeMap<UnitName, RenderedUnit<'a>>,
    pub groups: Vec<Group>,
    pub rendered_files: RenderedFiles,
    pub warnings: Vec<String>,
}

impl<'a> Builder<'a> {
    /// `size` is what the source and the variables take up.
    pub fn new(context: &'a Context<'a>, stack: &'a StackName, size: Size) -> Self {
        Self {
            context,
            stack,
            size,
            declared: BTreeMap::new(),
            groups: Vec::new(),
            rendered_files: RenderedFiles::default(),
            warnings: Vec::new(),
        }
    }

    /// Warns of each variable such as `2.10`, which is a number but looks like a version.
    pub fn warn_of_lost_digits(&mut self, file: &StackFile) {
        for (key, value) in &file.vars {
            let written = self.context.source.text.get(value.span()).unwrap_or_default();
            if let Some(loss) = lost_digits(key, written) {
                self.warnings.push(format!("{}: {loss}", self.context.line_at(value.span())));
            }
        }
    }

    /// Finds the enabled groups, and adds the names of their units to the size.
    pub fn count_groups(
        &mut self,
        file: &'a StackFile,
    ) -> Result<Vec<CountedGroup<'a>>, InvalidStack> {
        let source = self.context.source;
        let stack_policy = read_policy(source, Policy::default(), &file.update)?;
        let mut names = BTreeSet::new();
        let mut counted = Vec::new();
        for entry in &file.groups {
            let name = entry.name.get_ref();
            check_name("group name", name)
                .map_err(|why| source.error_at(entry.name.span(), why))?;
            let is_new = names.insert(name);
            if !is_new {
                let why = format!("there is already a group {name}");
                return Err(source.error_at(entry.name.span(), why));
            }
            if let Some(group) = CountedGroup::read(self.context, entry, &stack_policy)? {
                self.add_names_to_size(&group)?;
                counted.push(group);
            }
        }
        Ok(counted)
    }

    fn add_names_to_size(&mut self, group: &CountedGroup) -> Result<(), InvalidStack> {
        if group.count == 0 {
            return Ok(());
        }
        self.size.add_group();
        for path in group.entry.paths() {
            self.size.add_units(&unit_name(self.context.source, path)?, group.count);
        }
        self.size.check(self.stack)
    }

    /// Adds the group, after one that stores the templates of its sockets if it has any. Nothing is
    /// added if it has no instances, or if its files need the parent's unknown variables.
    pub fn add_group(&mut self, group: CountedGroup<'a>) -> Result<(), InvalidStack> {
        // A group with no instances is still rendered, so that its faults show before it is scaled.
        let outcome = self.render_units(&group);
        let Some(units) = self.context.if_certain(outcome)? else { return Ok(()) };
        if group.count == 0 {
            return Ok(());
        }
        for unit in &units {
            self.size.add_text(&unit.spec.file);
        }
        self.size.check(self.stack)?;

        let per_connection = connection_templates(&units);
        let (templates, units): (Vec<_>, Vec<_>) =
            units.into_iter().partition(|unit| per_connection.contains(&unit.spec.name));
        let Some(main) = units.first() else { return Ok(()) };
        let mut instances = Vec::new();
        for number in 1..=group.count {
            let mut instance = Instance::alone(self.declare(main, number, &units)?);
            for companion in &units[1..] {
                instance.companions.push(self.declare(companion, number, &units)?);
            }
            instances.push(instance);
        }

        let name = group.entry.name.get_ref().clone();
        if !templates.is_empty() {
            self.groups.push(template_group(&name, &templates));
        }
        let global = units.iter().any(|unit| unit.spec.placement.global);
        let policy = group.policy_for(self.context.source, &units)?;
        self.groups.push(Group { name, policy, global, instances });
        Ok(())
    }

    /// The group's main unit and then its companions, rendered and tied together.
    fn render_units(
        &mut self,
        group: &CountedGroup<'a>,
    ) -> Result<Vec<RenderedUnit<'a>>, InvalidStack> {
        let mut main = RenderedUnit::render(self.context, &group.entry.unit, &mut self.warnings)?;
        let mut companions = Vec::new();
        for path in &group.entry.with {
            companions.push(RenderedUnit::render(self.context, path, &mut self.warnings)?);
        }
        group.check_count(self.context.source, &main.spec)?;
        group.apply_run(self.context.source, &mut main)?;

        let per_connection = connection_templates(companions.iter().chain([&main]));
        if per_connection.contains(&main.spec.name) {
            return Err(main.origin.error(format!(
                "{} runs once for each connection; make its socket the unit, and name it in `with`",
                main.spec.name
            )));
        }
        for companion in &mut companions {
            if !per_connection.contains(&companion.spec.name) {
                colocate(companion, &main.spec)?;
            }
        }
        // A group that is updated zone by zone is also spread over the zones.
        if let Some(key) = &group.policy.zone_key
            && main.spec.name.is_template()
            && !main.spec.placement.spread.contains(key)
        {
            main.append(SECTION, &format!("Spread={key}"))?;
        }
        let mut units = vec![main];
        units.extend(companions);
        bind_to_sockets(&mut units)?;
        // This comes last in each text, so that it overrides whatever the author has written.
        if let Some(machines) = self.context.source.machines.clone() {
            let confinement = Confinement { stack: self.stack.clone(), machines };
            for unit in &mut units {
                unit.append(SECTION, &format!("Confine={confinement}"))?;
            }
        }
        for unit in &mut units {
            if !unit.spec.can_serve_connections() && per_connection.contains(&unit.spec.name) {
                return Err(unit.origin.error(InvalidFiles::PerConnection(unit.spec.name.clone())));
            }
            self.rendered_files.attach(self.context, unit, &mut self.warnings)?;
        }
        Ok(units)
    }

    /// Declares `unit` for the instance with this number. `together` is all of the instance's
    /// units.
    fn declare(
        &mut self,
        unit: &RenderedUnit<'a>,
        number: u32,
        together: &[RenderedUnit],
    ) -> Result<Change, InvalidStack> {
        let origin = unit.origin;
        let file = &unit.spec.file;
        let name = if unit.spec.name.is_template() {
            unit.spec.name.with_instance(number).map_err(|error| origin.error(error))?
        } else {
            unit.spec.name.clone()
        };
        // The daemon will hold a spec for each unit too. Holding them here lets the renderer's
        // memory limit refuse a stack whose constraints would exhaust it.
        let spec = UnitSpec::new(name.clone(), file.clone())
            .map_err(|problem| InvalidStack(origin.describe(&problem, file.text())))?;
        let earlier = self.declared.insert(name.clone(), RenderedUnit { origin, spec });
        if let Some(earlier) = earlier {
            let line = self.context.line_at(earlier.origin.path.span());
            return Err(origin.error(format!("{name} is already declared at {line}")));
        }
        // Starting what a timer or a path starts would run it out of turn.
        let is_job = together
            .iter()
            .any(|other| other.spec.starts_jobs() && triggers(&other.spec, &unit.spec.name));
        let state = if is_job { DesiredState::Loaded } else { DesiredState::Launched };
        Ok(Change::to(name, Some(UnitTarget { file: file.clone(), state })))
    }

    /// Fails if the stack's own units wait for each other.
    pub fn check_waits(&self) -> Result<(), InvalidStack> {
        let specs: Vec<_> = self.declared.values().map(|unit| &unit.spec).collect();
        let origin = &self.context.source.origin;
        check_waits(&specs, []).map_err(|cycle| InvalidStack(format!("{origin}: {cycle}")))
    }

    /// Warns of each `Requires=` whose unit, in this stack, may be placed on another machine.
    pub fn warn_of_untied_requirements(&mut self) {
        let find = |name: &UnitName| self.declared.get(name).map(|unit| unit.spec.clone());
        let mut seen_files = BTreeSet::new();
        for RenderedUnit { origin, spec } in self.declared.values() {
            // One instance stands for all that come from the same entry of the stack file.
            let is_first = seen_files.insert(origin.path.span().start);
            if !is_first {
                continue;
            }
            for problem in untied_requirements(spec, find) {
                self.warnings.push(origin.describe(&problem, spec.file.text()));
            }
        }
    }
}

/// The templates that the sockets among these units start for each connection.
fn connection_templates<'u>(
    units: impl IntoIterator<Item = &'u RenderedUnit<'u>>,
) -> BTreeSet<UnitName> {
    units.into_iter().filter_map(|unit| unit.spec.connection_template()).collect()
}

/// A group that only stores these templates. Each machine fetches them for its sockets.
fn template_group(group_name: &str, templates: &[RenderedUnit]) -> Group {
    let mut instances = Vec::new();
    for RenderedUnit { spec, .. } in templates {
        let target = UnitTarget { file: spec.file.clone(), state: DesiredState::Inactive };
        instances.push(Instance::alone(Change::to(spec.name.clone(), Some(target))));
    }
    Group {
        name: format!("{group_name}-templates"),
        policy: Policy::default(),
        global: false,
        instances,
    }
}
