//! From a stack's source to its units, each checked as if it were submitted.
//!
//! A hostile template can abort or hang the process that runs this, so programs call it through
//! a [`Renderer`](super::Renderer).

mod ties;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use minijinja::value::Serde;
use toml::{Spanned, Value};

use super::jinja::{Jinja, TemplateError};
use super::manifest::{GroupEntry, Lines, Manifest};
use super::size::Size;
use super::{
    Change, Group, Instance, InvalidStack, Policy, Progress, Revision, Source, StackName,
    UnitTarget, Vars, check_word, vars,
};
use crate::options::SECTION;
use crate::{DesiredState, Problem, UnitName, UnitSpec, check, untied_requirements};

const TEMPLATE_SUFFIX: &str = ".j2";
const MAX_COMPANIONS: usize = 16;

/// A stack's units, and what its author should know about them.
pub struct Rendered {
    /// It has only the side that says what is to be.
    pub revision: Revision,
    pub warnings: Vec<String>,
}

/// Renders a stack with the variables that it inherits from its parent.
pub fn render(
    source: &Source,
    inherited: &Vars,
    progress: Progress,
) -> Result<Rendered, InvalidStack> {
    build(source, Some(inherited), progress)
}

/// Checks a child stack whose parent is not at hand. It skips what asks for a parent's variable.
pub fn check_without_parent(source: &Source, progress: Progress) -> Result<(), InvalidStack> {
    build(source, None, progress).map(drop)
}

/// `inherited` is `None` if the parent's variables are unknown.
fn build(
    source: &Source,
    inherited: Option<&Vars>,
    progress: Progress,
) -> Result<Rendered, InvalidStack> {
    let manifest = source.manifest()?;
    let outline = source.outline_of(&manifest)?;
    let is_parent_unknown = inherited.is_none();
    let inherited = inherited.cloned().unwrap_or_default();
    let vars = merge_vars(source, &manifest, &inherited, progress)?;

    let mut size = Size::default();
    size.add_source(source);
    size.add_vars(&vars);
    size.add_vars(&inherited);
    size.check(&outline.name)?;

    let mut builder = Builder {
        source,
        name: outline.name,
        lines: Lines::of(&source.text),
        jinja: Jinja::new(&vars),
        is_parent_unknown,
        progress,
        size,
        parts: BTreeMap::new(),
        warnings: Vec::new(),
    };
    builder.warn_of_lost_digits(&manifest);
    // Every group is counted before any is made, so that an oversized stack costs next to nothing.
    let mut groups = Vec::new();
    for counted in builder.count_groups(&manifest)? {
        groups.extend(builder.group(counted)?);
    }
    progress(&source.origin);

    let revision = Revision {
        source: Some(source.clone()),
        parent: outline.parent,
        inherited,
        vars,
        groups,
        pace: [].into(),
    };
    Ok(Rendered { revision, warnings: builder.warnings() })
}

/// The stack's own variables hide its parent's, and `--set` hides both.
fn merge_vars(
    source: &Source,
    manifest: &Manifest,
    inherited: &Vars,
    progress: Progress,
) -> Result<Vars, InvalidStack> {
    let mut merged = inherited.clone();
    for (key, written) in &manifest.vars {
        let value =
            vars::from_toml(written.get_ref()).map_err(|why| source.fault(written.span(), why))?;
        merged.insert(key.clone(), value);
    }
    for (key, text) in &source.overrides {
        let flag = format!("--set {key}");
        progress(&flag);
        vars::set(&mut merged, key, text).map_err(|why| InvalidStack(format!("{flag}: {why}")))?;
    }
    progress(&source.origin);
    Ok(merged)
}

/// An enabled group whose files have yet to be rendered.
struct CountedGroup<'a> {
    entry: &'a GroupEntry,
    policy: Policy,
    count: u32,
}

/// One of a group's files, rendered.
struct Part<'a> {
    path: &'a Spanned<String>,
    spec: UnitSpec,
    /// Whether rendering has moved its lines.
    is_shifted: bool,
}

struct Builder<'a> {
    source: &'a Source,
    name: StackName,
    lines: Lines,
    jinja: Jinja,
    is_parent_unknown: bool,
    progress: Progress<'a>,
    /// The size of all that is known of the revision so far.
    size: Size,
    parts: BTreeMap<UnitName, Part<'a>>,
    warnings: Vec<String>,
}

impl<'a> Builder<'a> {
    fn place(&self, span: Range<usize>) -> String {
        self.source.line(self.lines.number(span))
    }

    fn warn_of_lost_digits(&mut self, manifest: &Manifest) {
        for (key, value) in &manifest.vars {
            let written = self.source.text.get(value.span()).unwrap_or_default();
            if let Some(loss) = vars::lost_digits(key, written) {
                self.warnings.push(format!("{}: {loss}", self.place(value.span())));
            }
        }
    }

    /// Discards the outcome of an evaluation if the parent's unknown variables could change it.
    fn if_certain<T>(&self, outcome: Result<T, InvalidStack>) -> Result<Option<T>, InvalidStack> {
        if self.jinja.take_missed_variable() && self.is_parent_unknown {
            return Ok(None);
        }
        outcome.map(Some)
    }

    /// Finds the enabled groups, and adds the names of their units to the size.
    fn count_groups(
        &mut self,
        manifest: &'a Manifest,
    ) -> Result<Vec<CountedGroup<'a>>, InvalidStack> {
        let source = self.source;
        let stack_policy = source.policy(Policy::default(), &manifest.update)?;
        let mut names = BTreeSet::new();
        let mut counted = Vec::new();
        for entry in &manifest.groups {
            let name = entry.name.get_ref();
            check_word("group name", name).map_err(|why| source.fault(entry.name.span(), why))?;
            if !names.insert(name) {
                let why = format!("there is already a group {name}");
                return Err(source.fault(entry.name.span(), why));
            }
            let policy = source.policy(stack_policy.clone(), &entry.update)?;
            if self.if_certain(self.is_enabled(entry))? != Some(true) {
                continue;
            }
            if let Some(extra) = entry.with.get(MAX_COMPANIONS) {
                let why = format!("a unit can have {MAX_COMPANIONS} companions at most");
                return Err(source.fault(extra.span(), why));
            }
            let Some(count) = self.if_certain(self.count(entry))? else { continue };
            if count > 0 {
                self.size.add_group();
                for path in entry.paths() {
                    self.size.add_units(&self.unit_name(path)?, count);
                }
                self.size.check(&self.name)?;
            }
            counted.push(CountedGroup { entry, policy, count });
        }
        Ok(counted)
    }

    /// The group, after one that stores the templates of its sockets if it has any. There is none
    /// if it has no instances, or if its files need the parent's unknown variables.
    fn group(&mut self, counted: CountedGroup<'a>) -> Result<Vec<Group>, InvalidStack> {
        let CountedGroup { entry, policy, count } = counted;
        let parts = self.parts_of(entry, &policy, count);
        let Some(parts) = self.if_certain(parts)?.filter(|_| count > 0) else {
            return Ok(Vec::new());
        };
        parts.iter().for_each(|part| self.size.add_text(&part.spec.file));
        self.size.check(&self.name)?;
        let served = connection_templates(&parts);
        let (templates, parts): (Vec<_>, Vec<_>) =
            parts.into_iter().partition(|part| served.contains(&part.spec.name));

        let mut instances = Vec::new();
        for number in 1..=count {
            let changes = parts.iter().map(|part| self.member(part, number, &parts));
            let mut changes = changes.collect::<Result<Vec<_>, _>>()?.into_iter();
            instances.extend(
                changes.next().map(|main| Instance { main, companions: changes.collect() }),
            );
        }
        let global = parts.iter().any(|part| part.spec.placement.global);
        let name = entry.name.get_ref().clone();
        let storing = storing_group(&name, &templates);
        Ok(storing.into_iter().chain([Group { name, policy, global, instances }]).collect())
    }

    /// The group's main unit and then its companions, rendered and tied together.
    fn parts_of(
        &mut self,
        entry: &'a GroupEntry,
        policy: &Policy,
        count: u32,
    ) -> Result<Vec<Part<'a>>, InvalidStack> {
        let mut main = self.part(&entry.unit)?;
        let mut companions =
            entry.with.iter().map(|path| self.part(path)).collect::<Result<Vec<_>, _>>()?;
        self.check_count(entry, &main.spec, count)?;
        let served = connection_templates(companions.iter().chain([&main]));
        if served.contains(&main.spec.name) {
            let why = format!(
                "{} runs once for each connection; make its socket the unit, and name it in `with`",
                main.spec.name
            );
            return Err(self.source.fault(entry.unit.span(), why));
        }
        for companion in companions.iter_mut().filter(|part| !served.contains(&part.spec.name)) {
            self.tie(companion, &main.spec)?;
        }
        if let Some(key) = &policy.zone_key
            && main.spec.name.is_template()
            && !main.spec.placement.spread.contains(key)
        {
            self.append(&mut main, SECTION, &format!("Spread={key}"))?;
        }
        let mut parts: Vec<_> = [main].into_iter().chain(companions).collect();
        self.bind_to_sockets(&mut parts)?;
        Ok(parts)
    }

    fn is_enabled(&self, entry: &GroupEntry) -> Result<bool, InvalidStack> {
        let Some(enabled) = &entry.enabled else { return Ok(true) };
        let value = self.evaluate(enabled)?;
        bool::try_from(value.clone()).map_err(|_| {
            self.source
                .fault(enabled.span(), format!("enabled must come to true or false, not {value:?}"))
        })
    }

    fn count(&self, entry: &GroupEntry) -> Result<u32, InvalidStack> {
        let Some(written) = &entry.count else { return Ok(1) };
        let value = self.evaluate(written)?;
        match u32::try_from(value.clone()) {
            Ok(count) if value.is_number() && count <= Group::MAX_INSTANCES => Ok(count),
            _ => {
                let most = Group::MAX_INSTANCES;
                let why =
                    format!("count must come to a whole number from 0 to {most}, not {value:?}");
                Err(self.source.fault(written.span(), why))
            }
        }
    }

    /// Fails if the main unit cannot have that many instances.
    fn check_count(
        &self,
        entry: &GroupEntry,
        main: &UnitSpec,
        count: u32,
    ) -> Result<(), InvalidStack> {
        let name = &main.name;
        if main.placement.global && name.is_template() {
            return Err(self.source.fault(
                entry.unit.span(),
                format!("{name} is global, so it has no instances; drop the @"),
            ));
        }
        let Some(written) = &entry.count else { return Ok(()) };
        let why = if main.placement.global {
            format!("{name} is global, so it has no count")
        } else if count != 1 && !name.is_template() {
            format!("{name} is no template, so there is one of it; put an @ before its suffix")
        } else {
            return Ok(());
        };
        Err(self.source.fault(written.span(), why))
    }

    /// Text is an expression over the variables.
    fn evaluate(&self, written: &Spanned<Value>) -> Result<minijinja::Value, InvalidStack> {
        let fault = |why| self.source.fault(written.span(), why);
        let Some(text) = written.get_ref().as_str() else {
            return Ok(Serde(vars::from_toml(written.get_ref()).map_err(fault)?).into());
        };
        (self.progress)(&self.place(written.span()));
        self.jinja.evaluate(text).map_err(|why| fault(format!("in `{text}`: {why}")))
    }

    /// The last part of the path, less `.j2`.
    fn unit_name(&self, path: &Spanned<String>) -> Result<UnitName, InvalidStack> {
        let file = path.get_ref();
        let plain = file.strip_suffix(TEMPLATE_SUFFIX).unwrap_or(file);
        let name = plain.rsplit('/').next().unwrap_or_default();
        name.parse().map_err(|error| self.source.fault(path.span(), error))
    }

    /// Warns of a file that looks like a template and is not named as one.
    fn warn_if_unrendered(&mut self, path: &Spanned<String>, text: &str) {
        let names_a_variable = |rest: &str| {
            rest.split_once("}}").is_some_and(|(word, _)| self.jinja.has_variable(word.trim()))
        };
        if text.split("{{").skip(1).any(names_a_variable) {
            self.warnings.push(format!(
                "{}: {} names a variable, but is not rendered; end its name in {TEMPLATE_SUFFIX}",
                self.place(path.span()),
                path.get_ref()
            ));
        }
    }

    fn part(&mut self, path: &'a Spanned<String>) -> Result<Part<'a>, InvalidStack> {
        let source = self.source;
        let file = path.get_ref();
        let written = source
            .files
            .get(file)
            .ok_or_else(|| source.fault(path.span(), format!("{file} was not sent")))?;
        let name = self.unit_name(path)?;
        let full_path = source.path_of(file);
        (self.progress)(&full_path);
        let text = if file.ends_with(TEMPLATE_SUFFIX) {
            self.jinja.render(file, written).map_err(|TemplateError { line, message }| {
                InvalidStack(format!("{full_path}:{line}: {message}"))
            })?
        } else {
            self.warn_if_unrendered(path, written);
            written.clone()
        };
        let is_shifted = text.lines().count() != written.lines().count();
        let mut part = Part { path, spec: UnitSpec::best_effort(name, ""), is_shifted };
        let warnings = self.read(&mut part, &text)?;
        self.warnings.extend(warnings);
        for problem in crate::systemd::review(&part.spec.name, &part.spec.file) {
            self.warnings.push(self.describe(&part, &problem, &text));
        }
        Ok(part)
    }

    /// Gives the part this text, and returns the warnings.
    fn read(&self, part: &mut Part, text: &str) -> Result<Vec<String>, InvalidStack> {
        let checked = check(&part.spec.name, text);
        let is_refused = checked.spec.is_none();
        let told = checked.problems.iter().filter(|problem| problem.is_error() == is_refused);
        let told: Vec<_> = told.map(|problem| self.describe(part, problem, text)).collect();
        part.spec = checked.spec.ok_or_else(|| InvalidStack(told.join("\n")))?;
        Ok(told)
    }

    fn describe(&self, part: &Part, problem: &Problem, text: &str) -> String {
        let path = self.source.path_of(part.path.get_ref());
        match problem.line(text) {
            Some(line) if part.is_shifted => format!("{path}:{line} (as rendered): {problem}"),
            Some(line) => format!("{path}:{line}: {problem}"),
            None => format!("{path}: {problem}"),
        }
    }

    fn member(
        &mut self,
        part: &Part<'a>,
        number: u32,
        together: &[Part],
    ) -> Result<Change, InvalidStack> {
        let (source, span) = (self.source, part.path.span());
        let UnitSpec { name, file, .. } = &part.spec;
        // Starting what a timer or a path starts would run it out of turn.
        let is_triggered = together.iter().any(|other| {
            matches!(other.spec.name.unit_type(), "timer" | "path") && triggers(&other.spec, name)
        });
        let name = if name.is_template() { name.with_instance(number) } else { Ok(name.clone()) };
        let name = name.map_err(|error| source.fault(span.clone(), error))?;
        let spec = UnitSpec::new(name.clone(), file.clone());
        let spec =
            spec.map_err(|problem| InvalidStack(self.describe(part, &problem, file.text())))?;
        // The daemon will hold a spec for each unit too. Holding them here lets the renderer's
        // memory limit refuse a stack whose constraints would exhaust it.
        let member = Part { path: part.path, spec, is_shifted: part.is_shifted };
        if let Some(other) = self.parts.insert(name.clone(), member) {
            return Err(source.fault(
                span,
                format!("{name} is already declared at {}", source.place(other.path.span())),
            ));
        }
        let state = if is_triggered { DesiredState::Loaded } else { DesiredState::Launched };
        Ok(Change::to(name, Some(UnitTarget { file: file.clone(), state })))
    }

    fn warnings(mut self) -> Vec<String> {
        let mut told = BTreeSet::new();
        for part in self.parts.values().filter(|part| told.insert(part.path.span().start)) {
            let untied =
                untied_requirements(&part.spec, |name| Some(self.parts.get(name)?.spec.clone()));
            let untied: Vec<_> = untied
                .iter()
                .map(|problem| self.describe(part, problem, part.spec.file.text()))
                .collect();
            self.warnings.extend(untied);
        }
        self.warnings
    }
}

/// The templates that the sockets among these start for each connection.
fn connection_templates<'p>(parts: impl IntoIterator<Item = &'p Part<'p>>) -> BTreeSet<UnitName> {
    parts.into_iter().filter_map(|part| part.spec.connection_template()).collect()
}

/// A group that only stores these templates. Each machine fetches them for its sockets.
fn storing_group(name: &str, templates: &[Part]) -> Option<Group> {
    let store = |part: &Part| {
        let version = UnitTarget { file: part.spec.file.clone(), state: DesiredState::Inactive };
        Instance::alone(Change::to(part.spec.name.clone(), Some(version)))
    };
    (!templates.is_empty()).then(|| Group {
        name: format!("{name}-templates"),
        policy: Policy::default(),
        global: false,
        instances: templates.iter().map(store).collect(),
    })
}

fn triggers(trigger: &UnitSpec, unit: &UnitName) -> bool {
    UnitSpec { name: trigger.name.as_instance(), ..trigger.clone() }
        .triggers()
        .contains(&unit.as_instance())
}
