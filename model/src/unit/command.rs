//! What each command does to one unit's record.

use std::sync::Arc;

use super::intent::{DesiredState, Intent, Nonce, Rank};
use super::record::Unit;
use super::spec::UnitSpec;
use crate::name::UnitName;
use crate::stack::name::StackName;

/// The fleetctl commands that change a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Submit,
    Load,
    Start,
    Stop,
    Restart,
    Unload,
    Destroy,
}

impl Verb {
    /// The verb that takes a unit from any state to this one.
    pub fn towards(state: DesiredState) -> Self {
        match state {
            DesiredState::Inactive => Self::Unload,
            DesiredState::Loaded => Self::Load,
            DesiredState::Launched => Self::Start,
        }
    }
}

/// When a command's text may take the place of stored text that differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replace {
    /// The stored text always stays.
    Never,
    /// It is replaced unless the unit is further along than the verb would take it.
    UnlessFurther,
    /// It is replaced in any state.
    Always,
}

/// An operator's request about one unit.
#[derive(Clone, Debug)]
pub struct Command {
    pub name: UnitName,
    pub verb: Verb,
    /// This is the text that came with the command, if any did.
    pub spec: Option<Arc<UnitSpec>>,
    pub replace: Replace,
}

/// What became of the text that came with a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileOutcome {
    /// The command came with no text, or had no use for it.
    NotGiven,
    /// The unit is new.
    Created,
    /// It differs from the stored text, and takes its place.
    Replaced,
    /// It has the stored version.
    Same,
    /// It differs from the stored text, which stays.
    Kept,
}

/// What is to be stored for a unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    Nothing,
    /// An active global has a rank, and no other unit has.
    Put(Unit, Option<Rank>),
    Delete,
}

/// What a command comes to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub file: FileOutcome,
    pub write: Write,
}

/// Why a command cannot be carried out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("unit {0} does not exist; submit its file first")]
    Unknown(UnitName),
    #[error("{0} is a template, which cannot run; name an instance, such as {instance}", instance = .0.as_instance())]
    Template(UnitName),
    #[error("unit {0} is inactive, so there is nothing to stop")]
    NotLoaded(UnitName),
    #[error(
        "unit {0} belongs to the stack {1}; change the stack's file and apply it, or use `fleetctl stack delete {1}`"
    )]
    Owned(UnitName, StackName),
    #[error(
        "the global {0} is partly rolled out; finish or undo the rollout of {1}, or if that has ended, apply again"
    )]
    Rolling(UnitName, StackName),
}

/// Works out what a command does to a unit, and writes nothing.
///
/// `stored` and `rank` are the unit's records now. `nonce` marks this command, and `turn` is later
/// than that of any rank.
pub fn decide(
    command: &Command,
    stored: Option<&Unit>,
    rank: Option<Rank>,
    nonce: Nonce,
    turn: u64,
) -> Result<Decision, Rejection> {
    let verb = command.verb;
    let old_state = stored.map_or(DesiredState::Inactive, |unit| unit.intent.state);
    let is_unknown = stored.is_none() && command.spec.is_none();
    let new_state = match verb {
        Verb::Destroy => {
            let write = if stored.is_some() { Write::Delete } else { Write::Nothing };
            return Ok(Decision { file: FileOutcome::NotGiven, write });
        }
        Verb::Stop | Verb::Unload | Verb::Restart if is_unknown => {
            return Ok(Decision { file: FileOutcome::NotGiven, write: Write::Nothing });
        }
        Verb::Stop if old_state == DesiredState::Inactive => {
            return Err(Rejection::NotLoaded(command.name.clone()));
        }
        Verb::Restart if old_state == DesiredState::Inactive => old_state,
        Verb::Submit => old_state,
        Verb::Unload => DesiredState::Inactive,
        Verb::Load | Verb::Stop => DesiredState::Loaded,
        Verb::Start | Verb::Restart => DesiredState::Launched,
    };
    if command.name.is_template() && new_state != DesiredState::Inactive {
        return Err(Rejection::Template(command.name.clone()));
    }
    let ChosenText { spec, outcome } = choose_text(command, stored)?;

    // A repeated `start` or `load` is a new request, which the machine answers again.
    let asks_for_answer = verb != Verb::Submit && new_state != DesiredState::Inactive;
    let has_same_text = stored.is_some_and(|unit| unit.intent.text == spec.file.id());
    if has_same_text && new_state == old_state && !asks_for_answer {
        return Ok(Decision { file: outcome, write: Write::Nothing });
    }

    let mut intent = Intent::new(spec.file.id(), new_state, nonce);
    if let Some(stored) = stored
        && !ends_run(verb, old_state, new_state)
    {
        intent.run = stored.intent.run;
        let is_same_work =
            stored.spec.file.version_without_secrets() == spec.file.version_without_secrets();
        intent.is_put_back = stored.intent.is_put_back && is_same_work;
    }
    let rank = if spec.placement.global {
        // New constraints go to the back of the order, so that they cannot displace a running unit.
        let has_same_constraints =
            stored.is_some_and(|unit| spec.placement.has_same_constraints(&unit.spec.placement));
        let held = if has_same_constraints { rank } else { None };
        next_rank(held, new_state, turn)
    } else {
        None
    };
    Ok(Decision { file: outcome, write: Write::Put(Unit { spec, intent }, rank) })
}

/// Whether whatever runs for the unit must stop, even if it is to start again.
fn ends_run(verb: Verb, old_state: DesiredState, new_state: DesiredState) -> bool {
    match verb {
        Verb::Stop => true,
        Verb::Restart => old_state == DesiredState::Launched,
        _ => new_state < old_state,
    }
}

/// The text that a unit has after a command.
struct ChosenText {
    spec: Arc<UnitSpec>,
    outcome: FileOutcome,
}

fn choose_text(command: &Command, stored: Option<&Unit>) -> Result<ChosenText, Rejection> {
    let Some(given) = &command.spec else {
        let stored = stored.ok_or_else(|| Rejection::Unknown(command.name.clone()))?;
        return Ok(ChosenText { spec: stored.spec.clone(), outcome: FileOutcome::NotGiven });
    };
    let Some(stored) = stored else {
        return Ok(ChosenText { spec: given.clone(), outcome: FileOutcome::Created });
    };
    let may_replace = may_replace(command, stored.intent.state);
    let outcome = if given.version() == stored.spec.version() {
        FileOutcome::Same
    } else if may_replace {
        FileOutcome::Replaced
    } else {
        FileOutcome::Kept
    };
    // A text of the same version is taken too, because its comments may be new.
    let spec = if may_replace { given } else { &stored.spec };
    Ok(ChosenText { spec: spec.clone(), outcome })
}

/// Whether the command's text may replace that of a unit in this state.
fn may_replace(command: &Command, state: DesiredState) -> bool {
    let furthest = match command.verb {
        Verb::Start => DesiredState::Launched,
        Verb::Load => DesiredState::Loaded,
        _ => DesiredState::Inactive,
    };
    match command.replace {
        Replace::Never => false,
        Replace::UnlessFurther => state <= furthest,
        Replace::Always => true,
    }
}

/// A global takes a new turn when it is first loaded and when it is first started. It keeps that
/// until it is unloaded.
fn next_rank(held: Option<Rank>, state: DesiredState, turn: u64) -> Option<Rank> {
    match state {
        DesiredState::Inactive => None,
        DesiredState::Loaded => Some(held.unwrap_or(Rank { never_started: true, turn })),
        DesiredState::Launched => match held {
            Some(rank) if !rank.never_started => Some(rank),
            _ => Some(Rank { never_started: false, turn }),
        },
    }
}
