//! The revisions that `undo` steps back through.

use super::revision::RevisionId;
use super::rollout::{Purpose, Rollout, State};

/// How far back `undo` can go.
const MAX_RELEASES: usize = 10;

/// The revisions that were rolled out in full and have not been undone since, oldest first. An undo
/// is no release: it only takes later ones off the list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Releases(pub Vec<RevisionId>);

impl Releases {
    /// The release whose changes are in force.
    pub fn latest(&self) -> Option<RevisionId> {
        self.0.last().copied()
    }

    /// Adds a release, and forgets the oldest if there are too many.
    pub fn push(&mut self, revision: RevisionId) {
        self.0.push(revision);
        let excess = self.0.len().saturating_sub(MAX_RELEASES);
        self.0.drain(..excess);
    }

    /// Takes off that revision, and all that came after it.
    pub fn undo_from(&mut self, first: RevisionId) {
        self.0.retain(|revision| *revision < first);
    }

    /// Works the list out for a stack that was stored with only its history and the revision before
    /// the current one. An undo then went back one step, and a second undo took the first back.
    pub fn of_history<'a>(
        previous: Option<RevisionId>,
        current: Option<RevisionId>,
        rollouts: impl Iterator<Item = &'a Rollout>,
    ) -> Self {
        let done: Vec<_> = rollouts
            .filter(|rollout| rollout.state == State::Done && rollout.purpose.declares())
            .collect();
        // A revision that the history has dropped is older than all that it still has.
        let is_forgotten = |id: &RevisionId| done.iter().all(|rollout| rollout.revision != *id);
        let forgotten = previous.into_iter().chain(current).filter(is_forgotten);
        let mut releases = Self(forgotten.collect());
        let mut just_undone = None;
        for rollout in done {
            if rollout.purpose != Purpose::Undo {
                releases.push(rollout.revision);
                just_undone = None;
            } else if let Some(revision) = just_undone {
                releases.push(revision);
                just_undone = None;
            } else {
                just_undone = releases.0.pop();
            }
        }
        releases
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::unit::intent::Nonce;

    /// The releases after a rollout for each letter: `a`pplied, `r`olled back or `u`ndo.
    fn of_history(letters: &str) -> Vec<u32> {
        let rollout = |(id, letter)| Rollout {
            state: if letter == 'r' { State::RolledBack } else { State::Done },
            purpose: if letter == 'u' { Purpose::Undo } else { Purpose::Apply },
            ..Rollout::new(RevisionId(id), Purpose::Apply, Nonce::NONE, 0)
        };
        let rollouts: Vec<_> = (1..).zip(letters.chars()).map(rollout).collect();
        let Releases(releases) = Releases::of_history(None, None, rollouts.iter());
        releases.iter().map(|id| id.0).collect()
    }

    #[test]
    fn an_earlier_history_leaves_out_what_was_undone_or_rolled_back() {
        assert_eq!(of_history("aara"), [1, 2, 4]);
        assert_eq!(of_history("aaau"), [1, 2]);
        assert_eq!(of_history("aauu"), [1, 2]);
        assert_eq!(of_history("aauau"), [1]);
    }

    #[test]
    fn revisions_that_the_history_has_dropped_are_kept() {
        let previous = RevisionId(3);
        let current = RevisionId(5);
        let releases = Releases::of_history(Some(previous), Some(current), [].iter());
        assert_eq!(releases.0, [previous, current]);
    }
}
