//! From a command's arguments to units and the text for each.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fleet_model::{
    Checked, MAX_FILE_BYTES, Problem, Snapshot, UnitFile, UnitName, UnitSpec, check,
    untied_requirements,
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
        Ok(Self { name: path.rsplit('/').next().unwrap_or(&path).parse()?, path: path.into() })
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
    for argument in arguments {
        let name = argument.name.clone();
        let exists = stored.contains_key(name.as_str());
        let template = name.template().and_then(|template| stored.get(template.as_str()));
        let from_template = template.map(|template| Text {
            origin: format!("the stored {}", template.name),
            contents: template.contents.clone(),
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
    let specs = sources.iter().filter_map(|s| spec(&s.argument.name, &s.text.as_ref()?.contents));
    let named =
        specs.flat_map(|spec| spec.requires().into_iter().chain(spec.constraints.machine_of));
    stored.extend(fetch(store, named.collect()).await?);

    let findings = review(&sources, &stored);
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
                hash: spec.hash().to_string(),
                contents: spec.file.text().to_owned(),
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

/// Each file's problems, once for all the instances made from it.
pub(crate) fn review<'a>(sources: &'a [Source], stored: &Stored) -> Vec<(&'a Text, Problem)> {
    let texts = sources.iter().filter_map(|source| Some((&source.argument, source.text.as_ref()?)));
    let given: BTreeMap<_, _> = texts.clone().map(|(a, text)| (&a.name, &text.contents)).collect();
    let mut findings = Vec::new();
    let mut seen = BTreeSet::new();
    for (argument, text) in texts {
        // A fleet unit is one that is given, stored, or in a file beside this one.
        let find = |name: &UnitName| {
            let known = |name: &UnitName| {
                given.get(name).copied().or(stored.get(name.as_str()).map(|u| &u.contents))
            };
            let beside =
                Argument { name: name.clone(), path: argument.path.with_file_name(name.as_str()) };
            match known(name).or_else(|| known(&name.template()?)) {
                Some(text) => spec(name, text),
                None => spec(name, &beside.local_text().ok()??.contents),
            }
        };
        let Checked { spec, mut problems } = check(&argument.name, &text.contents);
        problems.extend(spec.iter().flat_map(|spec| untied_requirements(spec, find)));
        let mut at_place = BTreeMap::new();
        for problem in problems {
            let place = (problem.line(&text.contents), problem.is_error());
            let nth = at_place.entry(place).and_modify(|count| *count += 1).or_insert(0);
            if seen.insert((&text.origin, place, *nth)) {
                findings.push((text, problem));
            }
        }
    }
    findings
}
