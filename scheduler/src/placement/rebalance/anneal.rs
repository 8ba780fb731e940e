//! Improving a set of moves without adding to it, by simulated annealing.
//!
//! The greedy search chose its early moves without knowing the later ones. This tries other machines
//! for them, and other groups in their stead. At first it also takes changes that are slightly for
//! the worse, so that it can get out of a local optimum. It takes fewer of those as it "cools".
//!
//! The seed is fixed, so one cluster always gives one plan.

use fastrand::Rng;
use fleet_model::MachineId;

use super::load_model::{LoadModel, Relocation};
use super::moves::gain_of_move;
use super::search::Search;
use crate::placement::score::Score;

const TRIALS_PER_MOVE: usize = 10_000;
const MAX_TRIALS: usize = 3_000_000;
/// The first temperature, as a share of one machine's part in the unevenness.
const INITIAL_TEMPERATURE: f64 = 0.8;
/// A smaller change in the unevenness is an error of rounding.
const NEGLIGIBLE: f64 = 1e-9;

/// Changes the search's moves for as many better ones, if it finds any.
pub(super) fn improve(search: &mut Search) {
    let mut annealer = Annealer::new(search);
    let greedy = search.clone();
    let trials = (annealer.moved.len() * TRIALS_PER_MOVE).min(MAX_TRIALS);
    let greedy_unevenness = annealer.model.unevenness();
    let initial_temperature =
        INITIAL_TEMPERATURE * greedy_unevenness / annealer.machines.len() as f64;
    for trial in 0..trials {
        let Some(change) = annealer.random_change() else { continue };
        let temperature = initial_temperature * (1.0 - trial as f64 / trials as f64).powi(2);
        annealer.try_change(search, change, temperature);
    }
    if annealer.model.unevenness() >= greedy_unevenness - NEGLIGIBLE {
        *search = greedy;
    }
}

/// Two relocations that together leave the number of moves as it is.
struct Change {
    /// The position in [`Annealer::moved`] of the group that `first` relocates.
    slot: usize,
    first: Relocation,
    second: Relocation,
    /// Whether `first` goes back to its origin, and `second` is a new move in its stead.
    is_substitution: bool,
}

/// The state of the annealing. It leaves alone the groups that reserve nothing, because only the
/// balance of resources is improved.
struct Annealer<'a> {
    model: LoadModel,
    rng: Rng,
    machines: Vec<&'a MachineId>,
    groups: Vec<usize>,
    groups_by_origin: Vec<Vec<usize>>,
    /// The groups that are away from their origin.
    moved: Vec<usize>,
}

impl<'a> Annealer<'a> {
    fn new(search: &Search<'a>) -> Self {
        let model = LoadModel::of(search);
        let reserves = |group: &usize| model.reserves(*group);
        let moved = search.moved.iter().copied().filter(reserves).collect();
        let groups: Vec<_> = (0..search.candidates.len()).filter(reserves).collect();
        let machines: Vec<_> = search.state.hosts.keys().copied().collect();
        let mut groups_by_origin = vec![Vec::new(); machines.len()];
        for &group in &groups {
            groups_by_origin[model.origin[group]].push(group);
        }
        let rng = Rng::with_seed(0);
        Self { model, rng, machines, groups, groups_by_origin, moved }
    }

    /// Draws a change to one of the moves. Returns `None` if the draw makes no sense.
    fn random_change(&mut self) -> Option<Change> {
        let rng = &mut self.rng;
        let model = &self.model;
        let slot = rng.usize(..self.moved.len());
        let any_machine = rng.usize(..self.machines.len());
        let group = self.moved[slot];
        let origin = model.origin[group];
        let destination = model.current[group];
        let neighbours = &self.groups_by_origin[origin];

        let relocate = |group, to| Relocation { group, to };
        let stay = relocate(group, destination);
        let go_back = relocate(group, origin);
        let (first, second) = match rng.u8(..6) {
            // The group goes to another machine.
            0 => (stay, relocate(group, any_machine)),
            // It swaps destinations with another group that moves.
            1 => {
                let other = pick(rng, &self.moved);
                (relocate(group, model.current[other]), relocate(other, destination))
            }
            // It goes back, and another group from the same machine moves in its stead.
            2 => (go_back, relocate(pick(rng, neighbours), destination)),
            3 => (go_back, relocate(pick(rng, neighbours), any_machine)),
            // It goes back, and a group from any machine moves in its stead.
            4 => (go_back, relocate(pick(rng, &self.groups), destination)),
            _ => (go_back, relocate(pick(rng, &self.groups), any_machine)),
        };

        let second_origin = model.origin[second.group];
        let second_current = model.current[second.group];
        if second.to == second_origin || second.to == second_current {
            return None;
        }
        // As many groups must be away afterwards as before.
        let adds_a_move = second_current == second_origin;
        let removes_a_move = first.to == origin;
        if adds_a_move != removes_a_move {
            return None;
        }
        Some(Change { slot, first, second, is_substitution: adds_a_move })
    }

    /// Makes the change if it is good enough for the temperature, and breaks no rule.
    fn try_change(&mut self, search: &mut Search<'a>, change: Change, temperature: f64) {
        let Change { slot, first, second, is_substitution } = change;
        let undo_first = self.model.present_position(first.group);
        let undo_second = self.model.present_position(second.group);
        let before = self.model.unevenness();
        self.model.relocate(first);
        self.model.relocate(second);
        let rise = self.model.unevenness() - before;

        let is_good_enough = rise.abs() > NEGLIGIBLE && rise < temperature * self.rng.f64();
        if is_good_enough && self.apply_if_allowed(search, [first, second]) {
            if is_substitution {
                self.moved[slot] = second.group;
            }
        } else {
            self.model.relocate(undo_second);
            self.model.relocate(undo_first);
        }
    }

    /// Makes the relocations in the search, if every rule allows them and the spread of templates
    /// stays as it is. Returns whether it did.
    fn apply_if_allowed(&self, search: &mut Search<'a>, relocations: [Relocation; 2]) -> bool {
        let mut gain = Score::default();
        let mut undo = Vec::new();
        let mut is_feasible = true;
        for Relocation { group: index, to } in relocations {
            let candidate = &search.candidates[index];
            let from = candidate.current;
            let to = self.machines[to];
            if from == to {
                continue;
            }
            let Some(gained) = gain_of_move(&mut search.state, &candidate.group, from, to) else {
                is_feasible = false;
                break;
            };
            gain = gain + gained;
            undo.push((index, from));
            search.relocate(index, to);
        }

        let keeps_spread = gain.zone_siblings == 0 && gain.siblings == 0;
        if is_feasible && keeps_spread {
            return true;
        }
        for (index, from) in undo.into_iter().rev() {
            search.relocate(index, from);
        }
        false
    }
}

fn pick(rng: &mut Rng, groups: &[usize]) -> usize {
    groups[rng.usize(..groups.len())]
}
