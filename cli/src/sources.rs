//! From a command's arguments to units and the text for each.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use fleet_model::{MAX_FILE_BYTES, UnitFile, UnitName, UnitSpec, check};

use crate::client::Client;
use crate::output::{complain, problems};

pub(crate) struct Argument {
    pub name: UnitName,
    pub path: PathBuf,
}

impl Argument {
    pub fn parse(argument: &str) -> Result<Self> {
        let path = UnitName::complete(argument);
        Ok(Self { name: path.rsplit('/').next().unwrap_or(&path).parse()?, path: path.into() })
    }

    /// A unit that is named twice counts once.
    pub fn parse_all(arguments: &[String]) -> Result<Vec<Self>> {
        let mut all = arguments.iter().map(|a| Self::parse(a)).collect::<Result<Vec<_>>>()?;
        let mut seen = BTreeSet::new();
        all.retain(|argument| seen.insert(argument.name.clone()));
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

pub(crate) struct Source {
    pub name: UnitName,
    /// Absent for a stored unit with no local file.
    pub text: Option<Text>,
}

fn read(path: &Path) -> Result<Option<Text>> {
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

/// Finds each unit's text and checks it. Any error fails all, before anything is stored.
pub(crate) async fn resolve(
    client: &Client,
    arguments: &[Argument],
    replace: bool,
) -> Result<Vec<Source>> {
    let templates: Vec<_> = arguments.iter().filter_map(|a| a.name.template()).collect();
    let names: BTreeSet<_> = arguments.iter().map(|a| &a.name).chain(&templates).collect();
    let stored = client.units(names).await?.into_iter();
    let stored: BTreeMap<_, _> = stored.map(|unit| (unit.name.clone(), unit)).collect();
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
        sources.push(Source { name, text });
    }
    check_all(&sources)?;
    Ok(sources)
}

pub(crate) fn warn_differs(name: &str, origin: &str) {
    complain!(
        "WARNING: Unit {name} in registry differs from local unit file {origin}. Add --replace to override."
    );
}

/// Shows each file's problems, once for all the instances made from it.
pub(crate) fn check_all(sources: &[Source]) -> Result<Vec<UnitSpec>> {
    let mut specs = Vec::new();
    let mut shown = BTreeSet::new();
    let mut refused = BTreeSet::new();
    for (name, text) in sources.iter().filter_map(|s| Some((&s.name, s.text.as_ref()?))) {
        let checked = check(name, &text.contents);
        for problem in &checked.problems {
            let place = problem.span.as_ref().map(|span| span.start);
            if shown.insert((&text.origin, place, problem.is_error())) {
                problems::show(problem, text);
            }
        }
        match checked.spec {
            Some(spec) => specs.push(spec),
            None => drop(refused.insert(text.origin.as_str())),
        }
    }
    if !refused.is_empty() {
        bail!("{} cannot be used; nothing was changed", Vec::from_iter(refused).join(", "));
    }
    Ok(specs)
}
