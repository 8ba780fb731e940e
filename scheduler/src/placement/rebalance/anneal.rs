//! Improving a set of moves without adding to it, by simulated annealing.
//!
//! The greedy search chose its early moves without knowing the later ones. This tries other machines
//! for them, and other groups in their stead. At first it also takes changes that are slightly for
//! the worse, so that it can get out of a local optimum. It takes fewer of those as it "cools".
//!
//! The seed is fixed, so one cluster always gives one plan.

use std::collections::BTreeMap;

use fastrand::Rng;
use fleet_model::{MachineId, Resources};

use super::moves::gain_of_move;
use super::search::Search;
use crate::placement::group::total_resources;
use crate::placement::score::{Score, imbalance};

const TRIALS_PER_MOVE: usize = 3_000;
const MAX_TRIALS: usize = 3_000_000;
/// The first temperature, as a share of a machine's mean imbalance.
const INITIAL_TEMPERATURE: f64 = 0.4;

/// Changes the search's moves for as many better ones, if it finds any.
pub(super) fn improve(search: &mut Search) {
    let mut annealer = Annealer::new(search);
    let greedy = search.clone();
    let trials = (annealer.moved.len() * TRIALS_PER_MOVE).min(MAX_TRIALS);
    let initial_temperature = INITIAL_TEMPERATURE * annealer.model.mean_imbalance();
    for trial in 0..trials {
        let Some(change) = annealer.random_change() else { continue };
        let temperature = initial_temperature * (1.0 - trial as f64 / trials as f64).powi(2);
        annealer.try_change(search, change, temperature);
    }
    if annealer.total_rise >= 0.0 {
        *search = greedy;
    }
}

/// Puts a group on a machine. Both are given by their index.
#[derive(Clone, Copy)]
struct Relocation {
    group: usize,
    to: usize,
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
    /// How much the accepted changes have raised the imbalance. Below zero is an improvement.
    total_rise: f64,
}

impl<'a> Annealer<'a> {
    fn new(search: &Search<'a>) -> Self {
        let model = LoadModel::of(search);
        let reserves = |group: &usize| model.needs[*group].iter().any(|amount| *amount > 0.0);
        let moved = search.moved.iter().copied().filter(reserves).collect();
        let groups: Vec<_> = (0..search.candidates.len()).filter(reserves).collect();
        let machines: Vec<_> = search.state.hosts.keys().copied().collect();
        let mut groups_by_origin = vec![Vec::new(); machines.len()];
        for &group in &groups {
            groups_by_origin[model.origin[group]].push(group);
        }
        let rng = Rng::with_seed(0);
        Self { model, rng, machines, groups, groups_by_origin, moved, total_rise: 0.0 }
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
        let rise = self.model.relocate(first) + self.model.relocate(second);

        let is_good_enough = rise != 0.0 && rise < temperature * self.rng.f64();
        if is_good_enough && self.apply_if_allowed(search, [first, second]) {
            self.total_rise += rise;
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

/// The search's resources as plain arrays, indexed by machine, group and resource.
///
/// There are up to millions of trials. Most are turned down on these numbers alone, which is far
/// cheaper than changing the plan state.
struct LoadModel {
    /// What is reserved, by machine and then by resource.
    used: Vec<Vec<f64>>,
    /// What is offered, by machine and then by resource.
    offered: Vec<Vec<f64>>,
    /// The cluster's utilization of each resource, which no move changes.
    mean_utilization: Vec<f64>,
    /// What is needed, by group and then by resource.
    needs: Vec<Vec<f64>>,
    /// The machine that each group came from.
    origin: Vec<usize>,
    /// The machine that each group is on.
    current: Vec<usize>,
}

impl LoadModel {
    fn of(search: &Search) -> Self {
        let Search { state, candidates, .. } = search;
        let resources: Vec<_> = state.totals.resources().collect();
        let row = |amounts: &Resources| -> Vec<f64> {
            resources.iter().map(|resource| amounts.get(resource) as f64).collect()
        };
        let mean_utilization =
            resources.iter().map(|resource| state.totals.mean_utilization(resource, 0)).collect();
        let index_of: BTreeMap<_, _> = state.hosts.keys().copied().zip(0..).collect();
        Self {
            used: state.hosts.values().map(|host| row(&host.reserved)).collect(),
            offered: state.hosts.values().map(|host| row(&host.machine.resources)).collect(),
            mean_utilization,
            needs: candidates.iter().map(|it| row(&total_resources(&it.group))).collect(),
            origin: candidates.iter().map(|it| index_of[it.origin]).collect(),
            current: candidates.iter().map(|it| index_of[it.current]).collect(),
        }
    }

    /// The relocation that would bring the group back to where it is now.
    fn present_position(&self, group: usize) -> Relocation {
        Relocation { group, to: self.current[group] }
    }

    /// Makes the relocation, and returns by how much it raises the imbalance.
    fn relocate(&mut self, Relocation { group, to }: Relocation) -> f64 {
        let from = self.current[group];
        self.current[group] = to;
        let mut rise = 0.0;
        for (resource, &amount) in self.needs[group].iter().enumerate() {
            if amount <= 0.0 {
                continue;
            }
            let mean = self.mean_utilization[resource];
            self.used[from][resource] -= amount;
            rise += imbalance(self.used[to][resource], amount, self.offered[to][resource], mean);
            rise -=
                imbalance(self.used[from][resource], amount, self.offered[from][resource], mean);
            self.used[to][resource] += amount;
        }
        rise
    }

    /// The mean over the machines of their squared distances from the cluster's utilization.
    fn mean_imbalance(&self) -> f64 {
        let mut sum = 0.0;
        for (used, offered) in self.used.iter().zip(&self.offered) {
            for (resource, mean) in self.mean_utilization.iter().enumerate() {
                if offered[resource] > 0.0 {
                    sum += (used[resource] / offered[resource] - mean).powi(2);
                }
            }
        }
        sum / self.used.len() as f64
    }
}
