//! What an operator can do to a rollout that is under way.

use fleet_model::stack::{CanaryGate, InvalidStack, Revision, Rollout, Stack, StackName, State};

use super::batch::start_rollback;

/// An operator's command to an open rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// Begin no more updates. Those in flight are still watched.
    Pause,
    /// Go on. After a problem, what was in flight is tried again.
    Resume,
    /// Go on past the canaries that have passed.
    Promote,
    /// Put back what the rollout has changed.
    Reverse,
}

/// Returns the stack as the command leaves it. `revision` is that of the stack's latest rollout,
/// or `None` if its record cannot be read.
pub fn control(
    name: &StackName,
    stack: &Stack,
    revision: Option<&Revision>,
    control: Control,
) -> Result<Stack, InvalidStack> {
    if !stack.rollout.state.is_open() {
        let status = stack.rollout.status();
        return Err(InvalidStack(format!("{name} has no rollout under way; the last is {status}")));
    }
    let mut stack = stack.clone();
    match control {
        Control::Pause => pause(&mut stack.rollout),
        Control::Resume => resume(&mut stack.rollout),
        Control::Promote => promote(name, &mut stack.rollout)?,
        // A rollback does not turn round again.
        Control::Reverse if stack.rollout.back => resume(&mut stack.rollout),
        Control::Reverse => reverse(&mut stack, revision)?,
    }
    Ok(stack)
}

/// A stalled rollout stays stalled, so that a later resume tries again what had failed.
fn pause(rollout: &mut Rollout) {
    if rollout.state == State::Rolling {
        rollout.state = State::Paused;
    }
}

fn resume(rollout: &mut Rollout) {
    if rollout.state == State::Stalled {
        // The last problem is the one that stalled it. It comes back if the new attempt fails too.
        rollout.problems.pop();
        rollout.attempt += 1;
    }
    rollout.state = State::Rolling;
}

fn promote(name: &StackName, rollout: &mut Rollout) -> Result<(), InvalidStack> {
    if !rollout.gates.values().any(|gate| *gate == CanaryGate::AwaitingPromotion) {
        return Err(InvalidStack(format!(
            "{name} has no canaries that have passed and wait for promotion; it is {}",
            rollout.status()
        )));
    }
    for gate in rollout.gates.values_mut() {
        *gate = CanaryGate::Open;
    }
    Ok(())
}

fn reverse(stack: &mut Stack, revision: Option<&Revision>) -> Result<(), InvalidStack> {
    let Some(revision) = revision else {
        return Err(InvalidStack(format!(
            "the record of revision {} cannot be read; apply with --supersede",
            stack.rollout.revision
        )));
    };
    start_rollback(stack, revision);
    Ok(())
}
