//! Takes a secret's new value through the stacks that use it, one rollout at a time.
//!
//! The value comes into force only when every stack has taken it. If one rolls back, those before it
//! are given the old value again, so that all users of a password agree on it.

use fleet_model::stack::{
    InvalidStack, Purpose, Secret, SecretChange, SecretRollout, StackName, StackWrite, State,
};
use fleet_model::{SecretName, Unit, ValueId};

use super::revision::with_value;
use super::users::{outdated_units, rollouts_with};
use crate::rollout::input::{RolloutInput, Stamp};
use crate::rollout::revision::{UnownedUnits, begin_rollout, complete_without_removals};

/// A secret's next record, and the rollout that begins with it. Both are stored, or neither.
#[derive(Debug, PartialEq, Eq)]
pub struct SecretWrite {
    pub name: SecretName,
    pub secret: Secret,
    pub rollout: Option<StackWrite>,
}

/// One pass over one secret that has a change under way.
struct ChangePass<'a> {
    input: RolloutInput<'a>,
    name: &'a SecretName,
    /// Its `change` is out in the field below while the pass lasts.
    secret: Secret,
    change: SecretChange,
}

/// Whether a change needs more passes.
enum Outcome {
    Continues(Option<Box<StackWrite>>),
    Ended,
}

/// Takes the secret's change one step further, and returns the write if there is anything to store.
pub(in crate::rollout) fn advance_secret(
    input: RolloutInput,
    name: &SecretName,
    stored: &Secret,
    stamp: Stamp,
) -> Option<SecretWrite> {
    let mut secret = stored.clone();
    let change = secret.change.take()?;
    let mut pass = ChangePass { input, name, secret, change };
    let outcome = pass.advance(stamp);

    let ChangePass { mut secret, change, .. } = pass;
    let mut rollout = None;
    if let Outcome::Continues(begun) = outcome {
        secret.change = Some(change);
        rollout = begun.map(|write| *write);
    }
    (secret != *stored).then(|| SecretWrite { name: name.clone(), secret, rollout })
}

impl ChangePass<'_> {
    fn advance(&mut self, stamp: Stamp) -> Outcome {
        self.change.obstacle = None;
        if let Some(rollout) = self.change.rollout.clone() {
            self.follow(rollout);
            // The next pass is given the whole cluster, which this one may not have.
            return Outcome::Continues(None);
        }

        let value = self.target();
        let outdated = outdated_units(self.input, self.name, value.generation);
        let is_due = |stack: &&StackName| !self.change.done.contains(stack);
        let Some(stack) = outdated.keys().chain(rollouts_with(self.input, self.name)).find(is_due)
        else {
            self.end(outdated.values().flatten().copied());
            return Outcome::Ended;
        };

        if self.input.catalog.stacks.get(stack).is_some_and(|it| it.rollout.state.is_open()) {
            self.change.obstacle = Some(format!("{stack} has another rollout under way"));
            return Outcome::Continues(None);
        }

        match self.begin(stack, &value, stamp) {
            Ok(write) => Outcome::Continues(Some(write.into())),
            Err(why) => {
                self.fail(stack.clone(), why.0);
                Outcome::Continues(None)
            }
        }
    }

    /// The value that every unit is to have, in the present direction.
    fn target(&self) -> ValueId {
        let generation = if self.change.back { self.secret.in_force } else { self.change.to };
        ValueId { name: self.name.clone(), generation }
    }

    fn begin(
        &mut self,
        stack: &StackName,

        value: &ValueId,
        stamp: Stamp,
    ) -> Result<StackWrite, InvalidStack> {
        let declared = with_value(self.input, stack, value);
        let mut revision =
            complete_without_removals(self.input, stack, declared, UnownedUnits::Refuse)?;
        revision.pace = self.change.pace.clone();
        if self.change.back {
            // The old value has been in use, so it needs no canaries.
            revision.pace.insert("canaries".into(), "0".into());
        }
        self.change.rollout = Some(SecretRollout { stack: stack.clone(), nonce: stamp.nonce });
        Ok(begin_rollout(self.input, stack, revision, Purpose::Secret, stamp))
    }

    /// Notes how the stack's rollout has ended, if it has.
    fn follow(&mut self, SecretRollout { stack, nonce }: SecretRollout) {
        let stored = self.input.catalog.stacks.get(&stack);
        let rollout = stored.and_then(|it| it.rollouts().find(|rollout| rollout.nonce == nonce));
        match rollout {
            Some(rollout) if rollout.state.is_open() => return,
            Some(rollout) if rollout.state == State::Done => {
                self.change.done.insert(stack);
            }
            Some(rollout) => {
                let ending = || format!("its rollout was {}", rollout.status());
                self.fail(stack, rollout.problems.first().cloned().unwrap_or_else(ending));
            }
            None => self.fail(stack, "it was deleted during its rollout".into()),
        }
        self.change.rollout = None;
    }

    /// Turns the change round. If it is going back already, or has no old value to go back to, the
    /// stack is left as it is.
    fn fail(&mut self, stack: StackName, why: String) {
        if self.change.back {
            self.secret
                .problems
                .push(format!("{stack} could not be given the old value again: {why}"));
            self.change.done.insert(stack);
            return;
        }
        self.secret.problems.push(format!("{stack} did not take it: {why}"));
        if self.secret.in_force == self.change.to {
            self.change.done.insert(stack);
        } else {
            self.change.back = true;
            self.change.done.clear();
        }
    }

    /// `skipped` are the units that still have another value, such as those that rollouts ignore.
    fn end<'u>(&mut self, mut skipped: impl Iterator<Item = &'u Unit>) {
        self.secret.in_force = self.target().generation;
        let Some(first) = skipped.next() else { return };
        let name = &first.spec.name;
        self.secret.problems.push(match skipped.count() {
            0 => format!("{name} was passed by, and has another value"),
            more => format!("{name} and {more} more were passed by, and have another value"),
        });
    }
}
