//! What each command does to one unit's record.

use std::sync::Arc;

use crate::stack::{Ownership, StackName};
use crate::{DesiredState, Intent, Nonce, Rank, Unit, UnitName, UnitSpec};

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
    Never,
    /// Unless the unit is further along than the verb would take it.
    UnlessFurther,
    Always,
}

#[derive(Clone, Debug)]
pub struct Command {
    pub name: UnitName,
    pub verb: Verb,
    pub spec: Option<Arc<UnitSpec>>,
    pub replace: Replace,
}

/// What became of the text that came with a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileOutcome {
    NotGiven,
    Created,
    Replaced,
    /// It has the stored hash.
    Same,
    /// It differs from the stored text, which stays.
    Kept,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    Nothing,
    /// An active global has a rank, and no other unit has.
    Put(Unit, Option<Rank>),
    Delete,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub file: FileOutcome,
    pub write: Write,
}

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

impl Ownership {
    /// Whether an operator's command may do what it has decided to.
    pub fn permit(&self, name: &UnitName, decision: &Decision) -> Result<(), Rejection> {
        let is_deletion = decision.write == Write::Delete;
        match (&self.owner, &self.rolling) {
            _ if decision.write == Write::Nothing || (self.ignored && is_deletion) => Ok(()),
            (Some(owner), _)
                if !self.ignored && (is_deletion || decision.file == FileOutcome::Replaced) =>
            {
                Err(Rejection::Owned(name.clone(), owner.clone()))
            }
            (_, Some(rollout)) => Err(Rejection::Rolling(name.clone(), rollout.clone())),
            _ => Ok(()),
        }
    }
}

/// `stored` and `rank` are the unit's records now. `turn` is later than any rank's.
pub fn decide(
    command: &Command,
    stored: Option<&Unit>,
    rank: Option<Rank>,
    nonce: Nonce,
    turn: u64,
) -> Result<Decision, Rejection> {
    let name = || command.name.clone();
    let was = stored.map_or(DesiredState::Inactive, |unit| unit.intent.state);
    let untouched = |write| Ok(Decision { file: FileOutcome::NotGiven, write });
    let state = match command.verb {
        Verb::Destroy => return untouched(stored.map_or(Write::Nothing, |_| Write::Delete)),
        Verb::Stop | Verb::Unload | Verb::Restart if stored.is_none() && command.spec.is_none() => {
            return untouched(Write::Nothing);
        }
        Verb::Stop if was == DesiredState::Inactive => return Err(Rejection::NotLoaded(name())),
        Verb::Submit => was,
        Verb::Restart if was == DesiredState::Inactive => was,
        Verb::Unload => DesiredState::Inactive,
        Verb::Load | Verb::Stop => DesiredState::Loaded,
        Verb::Start | Verb::Restart => DesiredState::Launched,
    };
    if command.name.is_template() && state != DesiredState::Inactive {
        return Err(Rejection::Template(name()));
    }
    let (file, spec) = choose_text(command, stored).ok_or_else(|| Rejection::Unknown(name()))?;

    let same_text = stored.is_some_and(|unit| unit.intent.text == spec.file.id());
    let asks_nothing = command.verb == Verb::Submit || state == DesiredState::Inactive;
    if same_text && state == was && asks_nothing {
        return Ok(Decision { file, write: Write::Nothing });
    }
    let ends_run = state < was
        || command.verb == Verb::Stop
        || (command.verb == Verb::Restart && was == DesiredState::Launched);
    let run = stored.filter(|_| !ends_run).map_or(nonce, |unit| unit.intent.run);
    let is_put_back = !ends_run
        && stored
            .is_some_and(|unit| unit.intent.is_put_back && unit.spec.version() == spec.version());
    let intent = Intent { text: spec.file.id(), state, run, request: nonce, is_put_back };
    // New constraints go to the back of the line, so that they cannot displace a running unit.
    let rank = rank.filter(|_| stored.is_some_and(|old| old.spec.placement == spec.placement));
    let rank = next_rank(rank, state, turn).filter(|_| spec.placement.global);
    Ok(Decision { file, write: Write::Put(Unit { spec, intent }, rank) })
}

fn choose_text(command: &Command, stored: Option<&Unit>) -> Option<(FileOutcome, Arc<UnitSpec>)> {
    let Some(given) = &command.spec else {
        return stored.map(|unit| (FileOutcome::NotGiven, unit.spec.clone()));
    };
    let Some(stored) = stored else { return Some((FileOutcome::Created, given.clone())) };
    let furthest = match command.verb {
        Verb::Start => DesiredState::Launched,
        Verb::Load => DesiredState::Loaded,
        _ => DesiredState::Inactive,
    };
    let may_replace = match command.replace {
        Replace::Never => false,
        Replace::UnlessFurther => stored.intent.state <= furthest,
        Replace::Always => true,
    };
    let outcome = match (given.version() == stored.spec.version(), may_replace) {
        (true, _) => FileOutcome::Same,
        (false, true) => FileOutcome::Replaced,
        (false, false) => FileOutcome::Kept,
    };
    Some((outcome, if may_replace { given } else { &stored.spec }.clone()))
}

fn next_rank(held: Option<Rank>, state: DesiredState, turn: u64) -> Option<Rank> {
    match state {
        DesiredState::Inactive => None,
        DesiredState::Loaded => held.or(Some(Rank { never_started: true, turn })),
        DesiredState::Launched => {
            held.filter(|rank| !rank.never_started).or(Some(Rank { never_started: false, turn }))
        }
    }
}
