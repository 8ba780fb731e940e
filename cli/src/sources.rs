//! From a command's arguments to units and the text for each.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fleet_model::{
    Checked, Checker, MAX_FILE_BYTES, Problem, Snapshot, UnitFile, UnitName, UnitSpec,
    UnsupportedType, check, systemd, untied_requirements,
};
use fleet_proto::v1::Unit;

use crate::client::Client;
use crate::output::{complain, problems};

#[derive(Clone)]
pub(crate) struct Argument {
    pub name: UnitName,
    pub path: PathBuf,
}

impl Argument {
    pub fn parse(argument: &str) -> Result<Self> {
        ensure!(
            !argument.ends_with(".j2"),
            "{argument} must be rendered; use the stack file that names it"
        );
        let path = UnitName::complete(argument);
        // A type that only the API takes passes here, so that a stored unit of it can be reached.
        let name = path.rsplit('/').next().unwrap_or(&path).parse();
        if name.is_err() {
            UnsupportedType::check(&path)?;
        }
        Ok(Self { name: name?, path: path.into() })
    }

    /// A unit that is named twice counts once.
    pub fn parse_all(arguments: &[String]) -> Result<Vec<Self>> {
        let mut all = arguments.iter().map(|a| Self::parse(a)).collect::<Result<Vec<_>>>()?;
        let mut seen = BTreeMap::new();
        all.retain(|Argument { name, path }| {
            let Some(first) = seen.get(name) else {
                return seen.insert(name.clone(), path.clone()).is_none();
            };
            if first != path {
                complain!("WARNING: {} is ignored, as {name} is already given", path.display());
            }
            false
        });
        Ok(all)
    }

    /// The file at the path, or else the template beside it.
    pub fn local_text(&self) -> Result<Option<Text>> {
        UnsupportedType::check(self.name.as_str())?;
        let template = self.name.template().map(|name| self.path.with_file_name(name.as_str()));
        let mut found = [self.path.clone()].into_iter().chain(template).map(|path| read(&path));
        found.find_map(Result::transpose).transpose()
    }
}

pub(crate) struct Text {
    /// Where it came from, for messages.
    pub origin: String,
    pub contents: String,
}

/// Stored units by name, with their text.
pub(crate) type Stored = BTreeMap<String, Unit>;

pub(crate) struct Source {
    pub argument: Argument,
    /// Absent for a stored unit with no local file.
    pub text: Option<Text>,
}

pub(crate) fn read(path: &Path) -> Result<Option<Text>> {
    let origin = path.display().to_string();
    let mut bytes = Vec::new();
    let limit = MAX_FILE_BYTES as u64 + 1;
    match File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        outcome => outcome.with_context(|| format!("cannot read {origin}"))?,
    };
    let contents = match String::from_utf8(bytes) {
        Ok(contents) => contents,
        // Cut short, perhaps inside a character. The check of its size refuses it.
        Err(cut) if cut.as_bytes().len() > MAX_FILE_BYTES => {
            String::from_utf8_lossy(cut.as_bytes()).into()
        }
        Err(error) => {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.split(|&byte| byte == b'\n').count();
            bail!("{origin}:{line}: this is not UTF-8 text; save the file as UTF-8");
        }
    };
    Ok(Some(Text { origin, contents }))
}

/// Where stored units are looked up.
#[derive(Clone, Copy)]
pub(crate) enum Store<'a> {
    Cluster(&'a Client),
    Snapshot(&'a Snapshot),
}

/// Finds each unit's text and checks it. Any error fails all, before anything is stored.
pub(crate) async fn resolve(
    store: Store<'_>,
    arguments: &[Argument],
    replace: bool,
) -> Result<Vec<Source>> {
    let mut stored = fetch(store, arguments.iter().map(|a| a.name.clone()).collect()).await?;
    let mut sources = Vec::new();
    warn_of_legacy_readings(stored.values());
    for argument in arguments {
        let name = argument.name.clone();
        let exists = stored.contains_key(name.as_str());
        let template = name.template().and_then(|template| stored.get(template.as_str()));
        let from_template = template.map(|template| Text {
            origin: format!("the stored {}", template.name),
            contents: running_text(template).to_owned(),
        });
        let text = match (argument.local_text()?, template) {
            (Some(local), Some(template)) if !exists && !replace && !argument.path.exists() => {
                let hash = UnitFile::parse(local.contents).map(|file| file.hash().to_string());
                if hash.ok().as_ref() != Some(&template.hash) {
                    warn_differs(&template.name, &local.origin);
                }
                from_template
            }
            (Some(local), _) => Some(local),
            (None, _) if exists => from_template.filter(|_| replace),
            (None, Some(_)) => from_template,
            (None, None) => {
                let or_template = name.template().map(|t| format!(", nor is its template {t}"));
                bail!(
                    "unit {name} is neither stored nor a file at {}{}; check the name and the path",
                    argument.path.display(),
                    or_template.unwrap_or_default()
                );
            }
        };
        sources.push(Source { argument: argument.clone(), text });
    }
    let mut checker = Checker::default();
    let specs = sources
        .iter()
        .filter_map(|s| checker.check(&s.argument.name, &s.text.as_ref()?.contents).spec);
    let named = specs.flat_map(|spec| spec.requires().into_iter().chain(spec.placement.machine_of));
    stored.extend(fetch(store, named.collect()).await?);

    let findings = review(&sources, &stored, SystemdRefusals::Warn);
    findings.iter().for_each(|(text, problem)| problems::show(problem, text));
    let errors = findings.iter().filter(|(_, problem)| problem.is_error());
    let refused: BTreeSet<_> = errors.map(|(text, _)| text.origin.as_str()).collect();
    if !refused.is_empty() {
        bail!("{} cannot be used; nothing was changed", Vec::from_iter(refused).join(", "));
    }
    Ok(sources)
}

/// Those of the units, and of their templates, that are stored.
async fn fetch(store: Store<'_>, mut names: BTreeSet<UnitName>) -> Result<Stored> {
    names.extend(names.iter().filter_map(UnitName::template).collect::<Vec<_>>());
    let units = match store {
        Store::Cluster(client) => client.units(&names).await?,
        Store::Snapshot(snapshot) => {
            let specs = names.iter().filter_map(|name| Some(&snapshot.unit(name)?.spec));
            let units = specs.map(|spec| Unit {
                name: spec.name.to_string(),
                hash: spec.version().to_string(),
                contents: spec.file.text().to_owned(),
                legacy_contents: spec.file.legacy_text().unwrap_or_default().to_owned(),
                ..Unit::default()
            });
            units.collect()
        }
    };
    Ok(units.into_iter().map(|unit| (unit.name.clone(), unit)).collect())
}

pub(crate) fn spec(name: &UnitName, text: &str) -> Option<UnitSpec> {
    check(name, text).spec
}

pub(crate) fn warn_differs(name: &str, origin: &str) {
    complain!(
        "WARNING: Unit {name} in registry differs from local unit file {origin}. Add --replace to override."
    );
}

/// A text that, submitted today, means what the stored unit does.
fn running_text(unit: &Unit) -> &str {
    if unit.legacy_contents.is_empty() { &unit.contents } else { &unit.legacy_contents }
}

/// Tells of each stored text that keeps a meaning which is not systemd's, once for all its units.
pub(crate) fn warn_of_legacy_readings<'a>(units: impl IntoIterator<Item = &'a Unit>) {
    let mut told = BTreeSet::new();
    let legacy = units.into_iter().filter(|unit| !unit.legacy_contents.is_empty());
    for Unit { name, contents, .. } in legacy.filter(|unit| told.insert(&unit.contents)) {
        let line = UnitFile::first_ambiguous_line(contents);
        let place = line.map_or("its text".to_owned(), |line| format!("line {line}"));
        complain!(
            "WARNING: Unit {name} was stored by an earlier version, which read {place} otherwise than systemd does. It keeps that meaning until its file is given to `start --replace` or `apply`."
        );
    }
}

/// How to count what systemd would refuse a unit for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SystemdRefusals {
    Fail,
    /// The hosts' systemd has the last word, as it may be another version than we know.
    Warn,
}

/// What systemd would refuse or ignore in a text. A text that does not parse gives nothing.
pub(crate) fn review_for_systemd(
    name: &UnitName,
    text: &str,
    refusals: SystemdRefusals,
) -> Vec<Problem> {
    let file = UnitFile::parse(text).ok().filter(|_| text.len() <= MAX_FILE_BYTES);
    let problems = file.map(|file| systemd::review(name, &file)).unwrap_or_default();
    match refusals {
        SystemdRefusals::Fail => problems,
        SystemdRefusals::Warn => problems.into_iter().map(Problem::into_warning).collect(),
    }
}

/// Each file's problems, once for all the instances made from it.
pub(crate) fn review<'a>(
    sources: &'a [Source],
    stored: &Stored,
    refusals: SystemdRefusals,
) -> Vec<(&'a Text, Problem)> {
    let texts = sources.iter().filter_map(|source| Some((&source.argument, source.text.as_ref()?)));
    let given: BTreeMap<_, _> = texts.clone().map(|(a, text)| (&a.name, &text.contents)).collect();
    let mut findings = Vec::new();
    let mut seen = BTreeSet::new();
    let mut reviewed = BTreeSet::new();
    let mut checker = Checker::default();
    for (argument, text) in texts {
        // A fleet unit is one that is given, stored, or in a file beside this one.
        let find = |name: &UnitName| {
            let known = |name: &UnitName| {
                let given = given.get(name).map(|text| text.as_str());
                given.or(stored.get(name.as_str()).map(running_text))
            };
            let beside =
                Argument { name: name.clone(), path: argument.path.with_file_name(name.as_str()) };
            match known(name).or_else(|| known(&name.template()?)) {
                Some(text) => spec(name, text),
                None => spec(name, &beside.local_text().ok()??.contents),
            }
        };
        let Checked { spec, mut problems } = checker.check(&argument.name, &text.contents);
        problems.extend(spec.iter().flat_map(|spec| untied_requirements(spec, find)));
        let mut at_place = BTreeMap::new();
        problems.retain(|problem| {
            let place = (problem.line(&text.contents), problem.is_error());
            let nth = at_place.entry(place).and_modify(|count| *count += 1).or_insert(0);
            seen.insert((&text.origin, place, *nth))
        });
        if reviewed.insert(&text.origin) {
            let mut more = review_for_systemd(&argument.name, &text.contents, refusals);
            // A line that is already refused needs no second remark.
            let is_refused = |span| problems.iter().any(|p| p.is_error() && p.span == span);
            more.retain(|problem| !is_refused(problem.span.clone()));
            problems.extend(more);
            Problem::sort(&mut problems);
        }
        findings.extend(problems.into_iter().map(|problem| (text, problem)));
    }
    findings
}
