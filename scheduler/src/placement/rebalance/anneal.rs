//! Improving a set of moves without adding to it, by simulated annealing.
//!
//! Early moves were chosen without knowing the later ones. This tries other machines for them, and
//! other groups in their stead. The seed is fixed, so one cluster always gives one plan.

use std::collections::BTreeMap;

use fastrand::Rng;
use fleet_model::{MachineId, Resources};

use super::gain_of;
use super::search::Search;
use crate::placement::cost::{Cost, needs, strain};

const TRIALS_PER_MOVE: usize = 3_000;
const MOST_TRIALS: usize = 3_000_000;
/// The first temperature, as a share of a machine's mean strain.
const HEAT: f64 = 0.4;

/// A group, by its index in the search, and where it is to go, by that machine's index.
type Shift = (usize, usize);

/// The board's numbers in plain arrays. Most trials are turned down by these alone.
struct Ledger {
    /// By machine, then resource.
    used: Vec<Vec<f64>>,
    offered: Vec<Vec<f64>>,
    mean: Vec<f64>,
    /// By group.
    needs: Vec<Vec<f64>>,
    origin: Vec<usize>,
    at: Vec<usize>,
}

impl Ledger {
    fn of(Search { board, groups, .. }: &Search) -> Self {
        let resources: Vec<_> = board.census.resources().collect();
        let row = |amounts: &Resources| resources.iter().map(|r| amounts.get(r) as f64).collect();
        let index: BTreeMap<_, _> = board.hosts.keys().copied().zip(0..).collect();
        Self {
            used: board.hosts.values().map(|host| row(&host.reserved)).collect(),
            offered: board.hosts.values().map(|host| row(&host.machine.resources)).collect(),
            mean: resources.iter().map(|resource| board.census.mean_share(resource, 0)).collect(),
            needs: groups.iter().map(|movable| row(&needs(&movable.group))).collect(),
            origin: groups.iter().map(|movable| index[movable.origin]).collect(),
            at: groups.iter().map(|movable| index[movable.at]).collect(),
        }
    }

    /// Makes the shift, and returns the rise in strain.
    fn shift(&mut self, (group, to): Shift) -> f64 {
        let from = std::mem::replace(&mut self.at[group], to);
        let mut rise = 0.0;
        for (r, &amount) in
            self.needs[group].iter().enumerate().filter(|(_, amount)| **amount > 0.0)
        {
            self.used[from][r] -= amount;
            rise += strain(self.used[to][r], amount, self.offered[to][r], self.mean[r]);
            rise -= strain(self.used[from][r], amount, self.offered[from][r], self.mean[r]);
            self.used[to][r] += amount;
        }
        rise
    }

    fn mean_strain(&self) -> f64 {
        let machines = self.used.iter().zip(&self.offered);
        let shares = machines.flat_map(|(used, offered)| used.iter().zip(offered).zip(&self.mean));
        let squares = shares
            .filter(|((_, offered), _)| **offered > 0.0)
            .map(|((used, offered), mean)| (used / offered - mean).powi(2));
        squares.sum::<f64>() / self.used.len() as f64
    }
}

pub(super) fn improve(search: &mut Search) {
    let mut ledger = Ledger::of(search);
    let reserves = |group: &usize| ledger.needs[*group].iter().any(|amount| *amount > 0.0);
    let mut moved: Vec<_> = search.moved.iter().copied().filter(reserves).collect();
    let all: Vec<_> = (0..search.groups.len()).filter(reserves).collect();
    let mut neighbours = vec![Vec::new(); ledger.used.len()];
    all.iter().for_each(|&group| neighbours[ledger.origin[group]].push(group));
    let machines: Vec<_> = search.board.hosts.keys().copied().collect();
    let (plain, mut rng, mut total_rise) = (search.clone(), Rng::with_seed(0), 0.0);
    let (trials, heat) =
        ((moved.len() * TRIALS_PER_MOVE).min(MOST_TRIALS), HEAT * ledger.mean_strain());
    for trial in 0..trials {
        let slot = rng.usize(..moved.len());
        let (group, anywhere) = (moved[slot], rng.usize(..machines.len()));
        let (home, away) = (ledger.origin[group], ledger.at[group]);
        let pick = |rng: &mut Rng, from: &[usize]| from[rng.usize(..from.len())];
        let (first, (other, to)) = match rng.u8(..6) {
            0 => (away, (group, anywhere)),
            1 => {
                let other = pick(&mut rng, &moved);
                (ledger.at[other], (other, away))
            }
            2 => (home, (pick(&mut rng, &neighbours[home]), away)),
            3 => (home, (pick(&mut rng, &neighbours[home]), anywhere)),
            4 => (home, (pick(&mut rng, &all), away)),
            _ => (home, (pick(&mut rng, &all), anywhere)),
        };
        // As many groups must be away afterwards as before.
        let takes_over = ledger.at[other] == ledger.origin[other];
        if to == ledger.origin[other] || to == ledger.at[other] || takes_over != (first == home) {
            continue;
        }
        let (shifts, undo) =
            ([(group, first), (other, to)], [(other, ledger.at[other]), (group, away)]);
        let rise = ledger.shift(shifts[0]) + ledger.shift(shifts[1]);
        let temperature = heat * (1.0 - trial as f64 / trials as f64).powi(2);
        if rise != 0.0 && rise < temperature * rng.f64() && make(search, &machines, shifts) {
            total_rise += rise;
            moved[slot] = if takes_over { other } else { group };
        } else {
            undo.into_iter().for_each(|shift| _ = ledger.shift(shift));
        }
    }
    if total_rise >= 0.0 {
        *search = plain;
    }
}

/// Makes the shifts on the board, if every rule allows them and no template is spread worse.
fn make<'a>(search: &mut Search<'a>, machines: &[&'a MachineId], shifts: [Shift; 2]) -> bool {
    let (mut gain, mut undo, mut allowed) = (Cost::default(), Vec::new(), true);
    for (index, to) in shifts.map(|(index, to)| (index, machines[to])) {
        let (group, at) = (&search.groups[index].group, search.groups[index].at);
        if allowed && at != to {
            let gained = gain_of(&mut search.board, group, at, to);
            allowed = gained.is_some();
            if let Some(gained) = gained {
                gain = gain + gained;
                undo.push((index, at));
                search.shift(index, to);
            }
        }
    }
    allowed &= (gain.zone_siblings, gain.siblings) == (0, 0);
    if !allowed {
        undo.into_iter().rev().for_each(|(index, at)| search.shift(index, at));
    }
    allowed
}
