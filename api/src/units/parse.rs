//! Reads commands and unit texts from a request, and checks them.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_model::{
    Checker, Command, FileBudget, FileContents, Manifest, Replace, UnitName, UnitSpec, Verb,
};
use fleet_proto::{decode_files, v1 as pb};

use crate::error::ApiError;

/// Files by their paths, as a request has them.
type Files = BTreeMap<String, pb::StoredFile>;

/// Reads and checks the commands of one request.
pub(crate) fn parse_commands(commands: Vec<pb::Command>) -> Result<Vec<Command>, ApiError> {
    // The instances of a template all have one text, which a shared checker parses only once.
    let mut checker = Checker::default();
    commands.into_iter().map(|command| parse_command(command, &mut checker)).collect()
}

/// Reads and checks one new unit text.
pub(crate) fn parse_spec(
    name: &UnitName,
    text: &str,
    files: &Files,
) -> Result<Arc<UnitSpec>, ApiError> {
    with_files(parse_spec_with(&mut Checker::default(), name, text)?, files)
}

/// Reads the contents of a request's files.
pub(crate) fn parse_contents(contents: Vec<Vec<u8>>) -> Result<FileContents, ApiError> {
    // A manifest states sizes, but it is the contents that etcd must take.
    for file in &contents {
        let spent = FileBudget::default().spend("a file", file.len() as u64);
        spent.map_err(|why| ApiError::InvalidArgument(why.to_string()))?;
    }
    Ok(contents.into_iter().collect())
}

/// The unit, with those of the offered files that it names.
fn with_files(spec: Arc<UnitSpec>, offered: &Files) -> Result<Arc<UnitSpec>, ApiError> {
    if spec.runtime.files.is_empty() {
        return Ok(spec);
    }
    let selected = spec.select_files(&decode_files(offered)?);
    let files =
        selected.map_err(|why| ApiError::InvalidArgument(format!("{}: {why}", spec.name)))?;
    Ok(Arc::new(spec.with_manifest(Manifest { files, ..Manifest::default() })))
}

fn parse_command(command: pb::Command, checker: &mut Checker) -> Result<Command, ApiError> {
    let name: UnitName = command.name.parse()?;
    let Some(verb) = parse_verb(command.verb()) else {
        return Err(ApiError::InvalidArgument(format!("{name}: the verb is unknown")));
    };
    let spec = command.contents.map(|text| parse_spec_with(checker, &name, &text)).transpose()?;
    let spec = spec.map(|spec| with_files(spec, &command.files)).transpose()?;
    let replace = if command.replace { Replace::UnlessFurther } else { Replace::Never };
    Ok(Command { name, verb, spec, replace })
}

fn parse_verb(verb: pb::command::Verb) -> Option<Verb> {
    match verb {
        pb::command::Verb::Submit => Some(Verb::Submit),
        pb::command::Verb::Load => Some(Verb::Load),
        pb::command::Verb::Start => Some(Verb::Start),
        pb::command::Verb::Stop => Some(Verb::Stop),
        pb::command::Verb::Restart => Some(Verb::Restart),
        pb::command::Verb::Unload => Some(Verb::Unload),
        pb::command::Verb::Destroy => Some(Verb::Destroy),
        pb::command::Verb::Unspecified => None,
    }
}

fn parse_spec_with(
    checker: &mut Checker,
    name: &UnitName,
    text: &str,
) -> Result<Arc<UnitSpec>, ApiError> {
    match checker.check(name, text).accept(text) {
        Ok(spec) => Ok(Arc::new(spec)),
        Err(errors) => Err(ApiError::InvalidArgument(format!("{name}: {errors}"))),
    }
}
