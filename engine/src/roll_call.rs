//! Whether a machine that has vanished is given up at once, or waited for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fleet_model::{Liveness, MachineId};

/// Each machine on the roster, and whether it is alive.
pub(crate) type Roster = BTreeMap<MachineId, (Liveness, bool)>;

pub(crate) struct RollCall {
    grace: Duration,
    /// By this leader's own clock. A new leader starts each grace period again.
    held_since: BTreeMap<MachineId, Instant>,
}

impl RollCall {
    pub fn new(grace: Duration) -> Self {
        Self { grace, held_since: BTreeMap::new() }
    }

    /// Whether there is a loss that has not been judged, for which `silent` matters.
    pub fn has_fresh_loss(roster: &Roster) -> bool {
        roster.values().any(|&(attendance, alive)| !alive && attendance != Liveness::Held)
    }

    /// So many machines that are not silent rule out a mass loss, whichever they are.
    pub fn enough_to_hear_from(roster: &Roster) -> usize {
        let returned = roster.values().filter(|(attendance, _)| *attendance == Liveness::Returned);
        roster.len().div_ceil(2) + returned.count()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.held_since.values().min().map(|since| *since + self.grace)
    }

    /// The roster's changes. `None` gives a machine up, so that its units may move.
    ///
    /// When most machines vanish, the fault is more likely the network's or etcd's than theirs,
    /// and their units are more likely running than not.
    pub fn judge(
        &mut self,
        roster: &Roster,
        silent: &BTreeSet<MachineId>,
        now: Instant,
    ) -> Vec<(MachineId, Option<Liveness>)> {
        let vanished = roster.iter().filter(|&(id, &(attendance, alive))| {
            !alive || attendance == Liveness::Returned || silent.contains(id)
        });
        let mass_loss = vanished.count() * 2 > roster.len();
        let all_here = roster.values().all(|&(_, alive)| alive);
        self.held_since.retain(|id, _| roster.get(id) == Some(&(Liveness::Held, false)));
        let mut changes = Vec::new();
        for (id, &(attendance, alive)) in roster {
            let change = match (attendance, alive) {
                (Liveness::Returned, true) if all_here => Some(Liveness::Present),
                (_, true) => continue,
                (Liveness::Held, false) => {
                    if now < *self.held_since.entry(id.clone()).or_insert(now) + self.grace {
                        continue;
                    }
                    self.held_since.remove(id);
                    None
                }
                (_, false) => mass_loss.then_some(Liveness::Held),
            };
            changes.push((id.clone(), change));
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRACE: Duration = Duration::from_secs(120);

    /// A letter for each machine: `p`resent, `r`eturned, `s`ilent, `l`ost or `h`eld.
    /// The answer has `-` where a machine is given up.
    fn judge(roll_call: &mut RollCall, machines: &str, now: Instant) -> String {
        let id = |index: usize| index.to_string().parse::<MachineId>().unwrap();
        let entry = |letter| match letter {
            'r' => (Liveness::Returned, true),
            'h' => (Liveness::Held, false),
            _ => (Liveness::Present, letter != 'l'),
        };
        let roster =
            machines.chars().enumerate().map(|(i, letter)| (id(i), entry(letter))).collect();
        let silent = machines.match_indices('s').map(|(index, _)| id(index)).collect();
        let changes: BTreeMap<_, _> = roll_call.judge(&roster, &silent, now).into_iter().collect();
        let after =
            machines.chars().enumerate().map(|(index, letter)| match changes.get(&id(index)) {
                None => letter,
                Some(None) => '-',
                Some(Some(Liveness::Held)) => 'h',
                Some(Some(_)) => 'p',
            });
        after.collect()
    }

    #[test]
    fn machines_are_held_only_when_more_than_half_have_vanished() {
        for (before, after) in [
            ("lpp", "-pp"),
            ("llpp", "--pp"),
            ("llp", "hhp"),
            ("lsp", "hsp"),
            ("lrr", "hrr"),
            ("hlp", "hhp"),
            ("hrp", "hrp"),
            ("rrp", "ppp"),
        ] {
            assert_eq!(judge(&mut RollCall::new(GRACE), before, Instant::now()), after, "{before}");
        }
    }

    #[test]
    fn a_held_machine_is_given_up_when_its_grace_ends() {
        let (mut roll_call, start) = (RollCall::new(GRACE), Instant::now());
        assert_eq!(judge(&mut roll_call, "hhp", start), "hhp");
        assert_eq!(roll_call.next_deadline(), Some(start + GRACE));
        assert_eq!(judge(&mut roll_call, "hrp", start + GRACE / 2), "hrp");
        assert_eq!(judge(&mut roll_call, "hrp", start + GRACE), "-rp");
        assert_eq!(roll_call.next_deadline(), None);
    }
}
