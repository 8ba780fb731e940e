//! From a stack's source to its units, each checked as if it were submitted.

use std::collections::{BTreeMap, BTreeSet};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{AutoEscape, Environment, UndefinedBehavior, escape_formatter};
use toml::{Spanned, Value};

use super::manifest::GroupEntry;
use super::{
    Change, Group, Instance, InvalidStack, Policy, Revision, Source, Vars, Version, check_word,
    vars,
};
use crate::constraints::SECTION;
use crate::{DesiredState, Problem, UnitName, UnitSpec, check, untied_requirements};

const TEMPLATE_SUFFIX: &str = ".j2";
const MAX_COMPANIONS: usize = 16;
/// The leader renders too, so no template may take long.
const FUEL: u64 = 1_000_000;

pub struct Rendered {
    /// It has only the side that says what is to be.
    pub revision: Revision,
    pub warnings: Vec<String>,
}

pub fn render(source: &Source, inherited: &Vars) -> Result<Rendered, InvalidStack> {
    let (manifest, parent) = (source.manifest()?, source.outline()?.parent);
    let mut vars = inherited.clone();
    vars.extend(
        manifest.vars.iter().map(|(key, value)| (key.clone(), vars::from_toml(value.get_ref()))),
    );
    for (key, text) in &source.overrides {
        vars::set(&mut vars, key, text)
            .map_err(|why| InvalidStack(format!("--set {key}: {why}")))?;
    }
    let mut renderer = Renderer::new(source, &vars);
    for (key, value) in &manifest.vars {
        let loss = vars::lost_digits(key, source.text.get(value.span()).unwrap_or_default());
        renderer
            .warnings
            .extend(loss.map(|loss| format!("{}: {loss}", source.place(value.span()))));
    }
    let policy = source.policy(Policy::default(), &manifest.update)?;
    let (mut groups, mut names) = (Vec::new(), BTreeSet::new());
    for entry in &manifest.groups {
        let name = entry.name.get_ref();
        check_word("group name", name).map_err(|error| source.fault(entry.name.span(), error))?;
        if !names.insert(name) {
            return Err(source.fault(entry.name.span(), format!("there is already a group {name}")));
        }
        groups.extend(renderer.group(entry, source.policy(policy.clone(), &entry.update)?)?);
    }
    let warnings = renderer.warnings();
    let revision = Revision {
        source: Some(source.clone()),
        parent,
        inherited: inherited.clone(),
        vars,
        groups,
        pace: [].into(),
    };
    Ok(Rendered { revision, warnings })
}

/// One of a group's files, rendered.
#[derive(Clone)]
struct Part<'a> {
    path: &'a Spanned<String>,
    spec: UnitSpec,
    /// Whether rendering has moved its lines.
    is_shifted: bool,
}

struct Renderer<'a> {
    source: &'a Source,
    jinja: Environment<'a>,
    context: minijinja::Value,
    parts: BTreeMap<UnitName, Part<'a>>,
    warnings: Vec<String>,
}

impl<'a> Renderer<'a> {
    fn new(source: &'a Source, vars: &Vars) -> Self {
        let mut jinja = Environment::new();
        jinja.set_undefined_behavior(UndefinedBehavior::Strict);
        jinja.set_auto_escape_callback(|_| AutoEscape::None);
        jinja.set_syntax(
            SyntaxConfig::builder().keep_trailing_newline(true).build().unwrap_or_default(),
        );
        // As the stack file spells them, where Jinja would write True and False.
        jinja.set_formatter(|output, state, value| match value.kind() {
            ValueKind::Bool => escape_formatter(output, state, &value.is_true().to_string().into()),
            _ => escape_formatter(output, state, value),
        });
        jinja.set_debug(true);
        jinja.set_fuel(Some(FUEL));
        let context = Serde(vars).into();
        Self { source, jinja, context, parts: BTreeMap::new(), warnings: Vec::new() }
    }

    /// `None` if it has no instances.
    fn group(
        &mut self,
        entry: &'a GroupEntry,
        policy: Policy,
    ) -> Result<Option<Group>, InvalidStack> {
        if !entry.enabled.as_ref().map_or(Ok(true), |enabled| self.switch(enabled))? {
            return Ok(None);
        }
        if let Some(extra) = entry.with.get(MAX_COMPANIONS) {
            return Err(self.source.fault(
                extra.span(),
                format!("a unit can have {MAX_COMPANIONS} companions at most"),
            ));
        }
        let mut main = self.part(&entry.unit)?;
        let mut companions =
            entry.with.iter().map(|path| self.part(path)).collect::<Result<Vec<_>, _>>()?;
        let (is_template, global) = (main.spec.name.is_template(), main.spec.constraints.global);
        let count = self.count(entry, &main.spec)?;
        for companion in &mut companions {
            self.tie(companion, &main.spec)?;
        }
        if let Some(key) = policy
            .zone_key
            .as_ref()
            .filter(|key| is_template && !main.spec.constraints.spread.contains(*key))
        {
            self.append(&mut main, SECTION, &format!("Spread={key}"))?;
        }
        let mut parts: Vec<_> = [main].into_iter().chain(companions).collect();
        self.bind_to_sockets(&mut parts)?;
        let mut instances = Vec::new();
        for number in 1..=count {
            let changes = parts.iter().map(|part| self.member(part, number, &parts));
            let mut changes = changes.collect::<Result<Vec<_>, _>>()?.into_iter();
            instances.extend(
                changes.next().map(|main| Instance { main, companions: changes.collect() }),
            );
        }
        Ok((count > 0).then(|| Group {
            name: entry.name.get_ref().clone(),
            policy,
            global,
            instances,
        }))
    }

    fn switch(&self, enabled: &Spanned<Value>) -> Result<bool, InvalidStack> {
        let value = self.evaluate(enabled)?;
        bool::try_from(value.clone()).map_err(|_| {
            self.source
                .fault(enabled.span(), format!("enabled must come to true or false, not {value:?}"))
        })
    }

    fn count(&self, entry: &GroupEntry, main: &UnitSpec) -> Result<u32, InvalidStack> {
        let name = &main.name;
        if main.constraints.global && name.is_template() {
            return Err(self.source.fault(
                entry.unit.span(),
                format!("{name} is global, so it has no instances; drop the @"),
            ));
        }
        let Some(written) = &entry.count else { return Ok(1) };
        let value = self.evaluate(written)?;
        let why = match u32::try_from(value.clone())
            .ok()
            .filter(|count| value.is_number() && *count <= Group::MAX_INSTANCES)
        {
            _ if main.constraints.global => format!("{name} is global, so it has no count"),
            None => format!(
                "count must come to a whole number from 0 to {}, not {value:?}",
                Group::MAX_INSTANCES
            ),
            Some(count) if count == 1 || name.is_template() => return Ok(count),
            Some(_) => {
                format!("{name} is no template, so there is one of it; put an @ before its suffix")
            }
        };
        Err(self.source.fault(written.span(), why))
    }

    /// Text is an expression over the variables.
    fn evaluate(&self, written: &Spanned<Value>) -> Result<minijinja::Value, InvalidStack> {
        let Some(text) = written.get_ref().as_str() else {
            return Ok(Serde(vars::from_toml(written.get_ref())).into());
        };
        let bare =
            text.trim().strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")).unwrap_or(text);
        let fault = |why| self.source.fault(written.span(), format!("in `{text}`: {why}"));
        let expression = self
            .jinja
            .compile_expression_owned(bare.to_owned())
            .map_err(|error| fault(cause(&error)))?;
        match expression.eval(self.context.clone()).map_err(|error| fault(cause(&error)))? {
            value if value.is_undefined() => Err(fault("undefined value".into())),
            value => Ok(value),
        }
    }

    fn part(&mut self, path: &'a Spanned<String>) -> Result<Part<'a>, InvalidStack> {
        let (source, file) = (self.source, path.get_ref().as_str());
        let written = source
            .files
            .get(file)
            .ok_or_else(|| source.fault(path.span(), format!("{file} was not sent")))?;
        let plain = file.strip_suffix(TEMPLATE_SUFFIX);
        let name = plain.unwrap_or(file).rsplit('/').next().unwrap_or_default();
        let name: UnitName = name.parse().map_err(|error| source.fault(path.span(), error))?;
        let text = match plain {
            None => {
                let names_a_variable = |rest: &str| {
                    rest.split_once("}}").is_some_and(|(word, _)| {
                        self.context.get_attr(word.trim()).is_ok_and(|value| !value.is_undefined())
                    })
                };
                if written.split("{{").skip(1).any(names_a_variable) {
                    self.warnings.push(format!(
                        "{}: {file} names a variable, but is not rendered; end its name in {TEMPLATE_SUFFIX}",
                        source.place(path.span())
                    ));
                }
                written.clone()
            }
            Some(_) => self.jinja.render_named_str(file, written, self.context.clone()).map_err(
                |error| {
                    let culprit =
                        error.range().and_then(|range| written.get(range)).filter(|text| {
                            !text.contains('\n') && !cause(&error).contains(&format!("`{text}`"))
                        });
                    let culprit = culprit.map(|text| format!(" at `{text}`")).unwrap_or_default();
                    InvalidStack(format!(
                        "{}:{}: {}{culprit}",
                        source.path_of(file),
                        error.line().unwrap_or(1),
                        cause(&error)
                    ))
                },
            )?,
        };
        let is_shifted = text.lines().count() != written.lines().count();
        let mut part = Part { path, spec: UnitSpec::best_effort(name, ""), is_shifted };
        let warnings = self.read(&mut part, &text)?;
        self.warnings.extend(warnings);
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

    fn append(&self, part: &mut Part, section: &str, option: &str) -> Result<(), InvalidStack> {
        let text = format!("{}\n\n[{section}]\n{option}\n", part.spec.file.text().trim_end());
        self.read(part, &text).map(drop)
    }

    /// Sees to it that a companion goes where its main unit does.
    fn tie(&self, companion: &mut Part, main: &UnitSpec) -> Result<(), InvalidStack> {
        let UnitSpec { name, constraints, .. } = &companion.spec;
        let unlike = |kind: &str| {
            let why = format!("{name} goes with {}, so both must be {kind}, or neither", main.name);
            Err(self.source.fault(companion.path.span(), why))
        };
        if name.is_template() != main.name.is_template() {
            return unlike("templates");
        }
        if constraints.global != main.constraints.global {
            return unlike("global");
        }
        if constraints.global
            || constraints.machine_of.contains(&main.name.as_instance())
            || main.constraints.machine_of.contains(&name.as_instance())
        {
            return Ok(());
        }
        self.append(companion, SECTION, &format!("MachineOf={}", peer(&main.name)))
    }

    /// systemd starts no socket whose service is running, so the service must stop with it.
    fn bind_to_sockets(&self, parts: &mut [Part]) -> Result<(), InvalidStack> {
        let sockets: Vec<_> = parts
            .iter()
            .map(|part| part.spec.clone())
            .filter(|spec| spec.name.unit_type() == "socket")
            .collect();
        for socket in &sockets {
            for part in parts.iter_mut().filter(|part| triggers(socket, &part.spec.name)) {
                if !part.spec.requires().contains(&socket.name.as_instance()) {
                    self.append(part, "Unit", &format!("Requires={}", peer(&socket.name)))?;
                }
            }
        }
        Ok(())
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
        if let Some(other) = self.parts.insert(name.clone(), Part { spec, ..part.clone() }) {
            return Err(source.fault(
                span,
                format!("{name} is already declared at {}", source.place(other.path.span())),
            ));
        }
        let state = if is_triggered { DesiredState::Loaded } else { DesiredState::Launched };
        Ok(Change::to(name, Some(Version { file: file.clone(), state })))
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

fn cause(error: &minijinja::Error) -> String {
    error
        .detail()
        .map_or_else(|| error.kind().to_string(), |detail| format!("{}: {detail}", error.kind()))
}

/// How one unit of an instance names another.
fn peer(name: &UnitName) -> String {
    if name.is_template() { name.as_str().replacen('@', "@%i", 1) } else { name.to_string() }
}

fn triggers(trigger: &UnitSpec, unit: &UnitName) -> bool {
    UnitSpec { name: trigger.name.as_instance(), ..trigger.clone() }
        .triggers()
        .contains(&unit.as_instance())
}
