//! Reads commands and unit texts from a request, and checks them.

use std::sync::Arc;

use fleet_model::{Checker, Command, Replace, UnitName, UnitSpec, Verb};
use fleet_proto::v1 as pb;

use crate::error::ApiError;

/// Reads and checks the commands of one request.
pub(crate) fn parse_commands(commands: Vec<pb::Command>) -> Result<Vec<Command>, ApiError> {
    // The instances of a template all have one text, which a shared checker parses only once.
    let mut checker = Checker::default();
    commands.into_iter().map(|command| parse_command(command, &mut checker)).collect()
}

/// Reads and checks one new unit text.
pub(crate) fn parse_spec(name: &UnitName, text: &str) -> Result<Arc<UnitSpec>, ApiError> {
    parse_spec_with(&mut Checker::default(), name, text)
}

fn parse_command(command: pb::Command, checker: &mut Checker) -> Result<Command, ApiError> {
    let name: UnitName = command.name.parse()?;
    let Some(verb) = parse_verb(command.verb()) else {
        return Err(ApiError::InvalidArgument(format!("{name}: the verb is unknown")));
    };
    let spec = command.contents.map(|text| parse_spec_with(checker, &name, &text)).transpose()?;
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
