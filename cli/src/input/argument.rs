//! A word on the command line that names a unit, and perhaps its file too.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use fleet_model::{UnitName, UnsupportedType};

use super::text::SourceText;
use crate::output::complain;

/// `units/web` names the unit `web.service`, and the file `units/web.service`, which need not exist.
#[derive(Clone)]
pub(crate) struct UnitArg {
    pub name: UnitName,
    pub path: PathBuf,
}

/// A unit that a command names, with the text to submit for it.
pub(crate) struct UnitSource {
    pub unit: UnitArg,
    /// There is none for a stored unit that has no local file.
    pub text: Option<SourceText>,
}

impl UnitArg {
    /// Parses one word, adding `.service` if it has no unit type.
    pub fn parse(word: &str) -> Result<Self> {
        ensure!(
            !word.ends_with(".j2"),
            "{word} must be rendered; use the stack file that names it"
        );
        let path = UnitName::complete(word);
        let file_name = path.rsplit('/').next().unwrap_or(&path);
        match file_name.parse() {
            // A type that only the API takes passes here, so that a stored unit of it can be reached.
            Ok(name) => Ok(Self { name, path: path.into() }),
            Err(invalid) => {
                // If the type is what is wrong, that is the more helpful error.
                UnsupportedType::check(&path)?;
                Err(anyhow::Error::from(invalid))
            }
        }
    }

    /// Parses each word. A unit that is named twice counts once.
    pub fn parse_all(words: &[String]) -> Result<Vec<Self>> {
        let all = words.iter().map(|word| Self::parse(word)).collect::<Result<Vec<_>>>()?;
        let mut first_paths = BTreeMap::new();
        let mut distinct = Vec::new();
        for unit in all {
            match first_paths.get(&unit.name) {
                None => {
                    first_paths.insert(unit.name.clone(), unit.path.clone());
                    distinct.push(unit);
                }
                Some(first) if *first != unit.path => {
                    let path = unit.path.display();
                    complain!("WARNING: {path} is ignored, as {} is already given", unit.name);
                }
                Some(_) => {}
            }
        }
        Ok(distinct)
    }

    /// As [`Self::parse_all`], for a command that reads no files.
    pub fn parse_names(words: &[String]) -> Result<Vec<UnitName>> {
        Ok(Self::parse_all(words)?.into_iter().map(|unit| unit.name).collect())
    }

    /// The file at the path, or else the template beside it.
    pub fn local_text(&self) -> Result<Option<SourceText>> {
        self.local_text_with(&mut LocalTemplates::new())
    }

    /// The same. `templates` keeps a template's files from being read again for each instance.
    pub(super) fn local_text_with(
        &self,
        templates: &mut LocalTemplates,
    ) -> Result<Option<SourceText>> {
        UnsupportedType::check(self.name.as_str())?;
        if let Some(text) = SourceText::read_unit(&self.path)? {
            return Ok(Some(text));
        }
        let Some(template) = self.name.template() else { return Ok(None) };
        let path = self.path.with_file_name(template.as_str());
        if !templates.contains_key(&path) {
            templates.insert(path.clone(), SourceText::read_unit(&path)?);
        }
        Ok(templates[&path].clone())
    }
}

/// The templates that have been looked for, by path.
pub(super) type LocalTemplates = BTreeMap<PathBuf, Option<SourceText>>;
