//! What an operator can do to a rollout that is under way.

use fleet_model::stack::{CanaryGate, InvalidStack, Revision, Stack, StackName, State};

use super::run::turn_back;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Pause,
    /// After a problem, what was in flight is tried again.
    Resume,
    Promote,
    /// Put back what it has changed.
    Reverse,
}

pub fn control(
    name: &StackName,
    stack: &Stack,
    revision: Option<&Revision>,
    control: Control,
) -> Result<Stack, InvalidStack> {
    let mut stack = stack.clone();
    let (status, rollout) = (stack.rollout.status(), &mut stack.rollout);
    let refuse = |why: String| Err(InvalidStack(why));
    match (control, rollout.state) {
        (_, state) if !state.is_open() => {
            return refuse(format!("{name} has no rollout under way; the last is {status}"));
        }
        (Control::Pause, State::Rolling) => rollout.state = State::Paused,
        (Control::Pause, _) => {}
        (Control::Promote, _) => {
            let waiting =
                rollout.gates.values_mut().filter(|gate| **gate == CanaryGate::AwaitingPromotion);
            if waiting.map(|gate| *gate = CanaryGate::Open).count() == 0 {
                return refuse(format!(
                    "{name} has no canaries that have passed and wait for promotion; it is {status}"
                ));
            }
        }
        (Control::Reverse, _) if !rollout.back => match revision {
            Some(revision) => turn_back(&mut stack, revision),
            None => {
                return refuse(format!(
                    "the record of revision {} cannot be read; apply with --supersede",
                    rollout.revision
                ));
            }
        },
        (Control::Resume | Control::Reverse, State::Stalled) => {
            rollout.problems.pop();
            rollout.attempt += 1;
            rollout.state = State::Rolling;
        }
        (Control::Resume | Control::Reverse, _) => rollout.state = State::Rolling,
    }
    Ok(stack)
}
