//! Whether a machine that has vanished is given up at once, or waited for.
//!
//! One machine that vanishes has probably failed, so its units move at once. When most machines
//! vanish, the fault is more likely the network's or etcd's than theirs, and their units are more
//! likely running than not. That is a *mass loss*, and its machines are held for a grace period.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use fleet_model::{Liveness, MachineId};

/// The machines that the leader counts on.
pub struct Roster(pub BTreeMap<MachineId, RosterEntry>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RosterEntry {
    /// What the registry has on record.
    pub liveness: Liveness,
    /// Whether the machine has a session now.
    pub is_alive: bool,
}

const HELD: RosterEntry = RosterEntry { liveness: Liveness::Held, is_alive: false };

/// Each machine that is asked about costs etcd a request, so a large cluster is judged by a sample.
const SAMPLE_SIZE: usize = 128;
/// With no more than a quarter of the machines affected otherwise, a mass loss takes a third of the
/// rest. A sample then has this few with a chance of less than one in a billion.
const MOST_MISSING_IN_HEALTHY_SAMPLE: usize = 12;

impl Roster {
    /// How many machines have vanished and have not been judged yet.
    pub fn count_new_losses(&self) -> usize {
        self.0.values().filter(|entry| !entry.is_alive && entry.liveness != Liveness::Held).count()
    }

    pub fn are_all_alive(&self) -> bool {
        self.0.values().all(|entry| entry.is_alive)
    }

    /// The machines that have come back in the present outage, even if they have vanished again.
    pub fn returned(&self) -> impl Iterator<Item = &MachineId> {
        self.0.iter().filter(|(_, entry)| entry.liveness == Liveness::Returned).map(|(id, _)| id)
    }

    pub fn alive(&self) -> impl Iterator<Item = &MachineId> {
        self.0.iter().filter(|(_, entry)| entry.is_alive).map(|(id, _)| id)
    }

    /// The machines that are alive, and have not been away lately.
    fn steady(&self) -> impl Iterator<Item = &MachineId> {
        let steady =
            self.0.iter().filter(|(_, it)| it.is_alive && it.liveness != Liveness::Returned);
        steady.map(|(id, _)| id)
    }

    /// Whether a healthy [sample](Self::sample) is enough to rule out a mass loss.
    pub fn is_mostly_steady(&self) -> bool {
        self.steady().count() * 4 >= self.0.len() * 3
    }

    /// Some machines whose heartbeats can stand for those of all steady ones, if there are many.
    ///
    /// With one `order`, the sample changes little as machines come and go, so that what has been
    /// learnt of it stays of use.
    pub fn sample(&self, order: &impl BuildHasher) -> Option<Vec<&MachineId>> {
        let mut steady: Vec<_> = self.steady().collect();
        if steady.len() <= 2 * SAMPLE_SIZE {
            return None;
        }
        steady.sort_by_cached_key(|id| order.hash_one(id));
        steady.truncate(SAMPLE_SIZE);
        Some(steady)
    }

    /// Whether few of a [sample](Self::sample) have missed heartbeats.
    pub fn is_sample_healthy(missing_heartbeats: &BTreeSet<MachineId>) -> bool {
        missing_heartbeats.len() <= MOST_MISSING_IN_HEALTHY_SAMPLE
    }

    /// If this many machines have missed no heartbeats, whichever they are, it is no mass loss.
    pub fn enough_to_hear_from(&self) -> usize {
        self.0.len().div_ceil(2) + self.returned().count()
    }

    /// Machines that have only just returned, or that are missing heartbeats, count as affected too.
    /// Otherwise a mass loss would look like a series of single ones, as leases end one by one.
    pub fn is_mass_loss(&self, missing_heartbeats: &BTreeSet<MachineId>) -> bool {
        let affected = self.0.iter().filter(|(id, entry)| {
            !entry.is_alive
                || entry.liveness == Liveness::Returned
                || missing_heartbeats.contains(id)
        });
        affected.count() * 2 > self.0.len()
    }
}

/// What becomes of a machine's entry on the roster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is taken off the roster, so that its units may move.
    GiveUp,
    /// Its units wait for it until the grace period ends.
    Hold,
    /// It has returned, and the outage is over.
    Present,
}

impl Verdict {
    /// The machine's new entry, if it keeps one.
    pub fn liveness(self) -> Option<Liveness> {
        match self {
            Self::GiveUp => None,
            Self::Hold => Some(Liveness::Held),
            Self::Present => Some(Liveness::Present),
        }
    }
}

pub struct LivenessJudge {
    grace: Duration,
    /// This goes by the leader's own clock. A new leader starts each grace period again.
    held_since: BTreeMap<MachineId, Instant>,
}

impl LivenessJudge {
    pub fn new(grace: Duration) -> Self {
        Self { grace, held_since: BTreeMap::new() }
    }

    /// When the next grace period ends.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.held_since.values().min().map(|since| *since + self.grace)
    }

    /// Whether a machine has newly vanished, or one's grace period has ended.
    pub fn is_verdict_due(&self, roster: &Roster, now: Instant) -> bool {
        let has_grace_ended = |(id, since): (_, &Instant)| {
            roster.0.get(id) == Some(&HELD) && now >= *since + self.grace
        };
        roster.count_new_losses() > 0 || self.held_since.iter().any(has_grace_ended)
    }

    /// A verdict for each machine whose entry should change.
    pub fn judge(
        &mut self,
        roster: &Roster,
        missing_heartbeats: &BTreeSet<MachineId>,
        now: Instant,
    ) -> Vec<(MachineId, Verdict)> {
        let is_mass_loss = roster.is_mass_loss(missing_heartbeats);
        let are_all_alive = roster.are_all_alive();
        self.held_since.retain(|id, _| roster.0.get(id) == Some(&HELD));

        let mut verdicts = Vec::new();
        for (id, entry) in &roster.0 {
            let verdict = if entry.is_alive {
                let is_outage_over = entry.liveness == Liveness::Returned && are_all_alive;
                is_outage_over.then_some(Verdict::Present)
            } else if entry.liveness == Liveness::Held {
                self.judge_held(id, now)
            } else if is_mass_loss {
                Some(Verdict::Hold)
            } else {
                Some(Verdict::GiveUp)
            };
            if let Some(verdict) = verdict {
                verdicts.push((id.clone(), verdict));
            }
        }
        verdicts
    }

    fn judge_held(&mut self, id: &MachineId, now: Instant) -> Option<Verdict> {
        let since = *self.held_since.entry(id.clone()).or_insert(now);
        if now < since + self.grace {
            return None;
        }
        self.held_since.remove(id);
        Some(Verdict::GiveUp)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use foldhash::quality::FixedState;

    use super::*;

    const GRACE: Duration = Duration::from_secs(120);

    fn id(index: usize) -> MachineId {
        index.to_string().parse().unwrap()
    }

    /// There is a letter for each machine: `p`resent, `r`eturned, `m`issing heartbeats, `l`ost or
    /// `h`eld.
    pub fn roster(machines: &str) -> Roster {
        let entry = |letter| match letter {
            'r' => RosterEntry { liveness: Liveness::Returned, is_alive: true },
            'h' => HELD,
            _ => RosterEntry { liveness: Liveness::Present, is_alive: letter != 'l' },
        };
        Roster(machines.char_indices().map(|(index, letter)| (id(index), entry(letter))).collect())
    }

    /// The answer has the letters of [`roster`], and `-` where a machine is given up.
    fn judge(judge: &mut LivenessJudge, machines: &str, now: Instant) -> String {
        let missing = machines.match_indices('m').map(|(index, _)| id(index)).collect();
        let verdicts = BTreeMap::from_iter(judge.judge(&roster(machines), &missing, now));
        let after = |(index, letter)| match verdicts.get(&id(index)) {
            None => letter,
            Some(Verdict::GiveUp) => '-',
            Some(Verdict::Hold) => 'h',
            Some(Verdict::Present) => 'p',
        };
        machines.char_indices().map(after).collect()
    }

    #[test]
    fn machines_are_held_only_when_more_than_half_have_vanished() {
        for (before, after) in [
            ("lpp", "-pp"),
            ("llpp", "--pp"),
            ("llp", "hhp"),
            ("lmp", "hmp"),
            ("lrr", "hrr"),
            ("hlp", "hhp"),
            ("hrp", "hrp"),
            ("rrp", "ppp"),
        ] {
            assert_eq!(
                judge(&mut LivenessJudge::new(GRACE), before, Instant::now()),
                after,
                "{before}"
            );
        }
    }

    #[test]
    fn a_sample_never_hides_a_mass_loss_and_settles_a_small_one() {
        let id = |index: usize| format!("m{index:04}").parse::<MachineId>().unwrap();
        let is_settled_by_sample = |lost: usize, missing: usize, seed| {
            let entry =
                |index| RosterEntry { liveness: Liveness::Present, is_alive: index >= lost };
            let roster = Roster((0..1_000).map(|index| (id(index), entry(index))).collect());
            let Some(mut sample) = roster.sample(&FixedState::with_seed(seed)) else {
                return false;
            };
            sample.retain(|machine| **machine < id(lost + missing));
            roster.is_mostly_steady()
                && Roster::is_sample_healthy(&sample.into_iter().cloned().collect())
        };
        for seed in 0..100 {
            assert!(is_settled_by_sample(1, 19, seed));
            // In each of these, 501 machines are affected.
            assert!(!is_settled_by_sample(1, 500, seed));
            assert!(!is_settled_by_sample(250, 251, seed));
            assert!(!is_settled_by_sample(500, 1, seed));
        }
    }

    #[test]
    fn a_held_machine_is_given_up_when_its_grace_ends() {
        let mut leader = LivenessJudge::new(GRACE);
        let start = Instant::now();
        assert_eq!(judge(&mut leader, "hhp", start), "hhp");
        assert_eq!(leader.next_deadline(), Some(start + GRACE));
        assert_eq!(judge(&mut leader, "hrp", start + GRACE / 2), "hrp");
        assert!(!leader.is_verdict_due(&roster("hrp"), start + GRACE / 2));
        assert!(leader.is_verdict_due(&roster("hrp"), start + GRACE));
        assert!(!leader.is_verdict_due(&roster("rrp"), start + GRACE));
        assert_eq!(judge(&mut leader, "hrp", start + GRACE), "-rp");
        assert_eq!(leader.next_deadline(), None);
    }
}
