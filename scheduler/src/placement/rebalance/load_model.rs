//! A search's resources as plain arrays, indexed by machine, group and resource.
//!
//! Annealing makes up to millions of trials. Most are turned down on these numbers alone, which is
//! far cheaper than changing the plan state.

use std::collections::BTreeMap;

use fleet_model::Resource;

use super::search::Search;
use crate::placement::group::total_resources;
use crate::placement::score::imbalance;

/// Puts a group on a machine. Both are given by their index.
#[derive(Clone, Copy)]
pub(super) struct Relocation {
    pub group: usize,
    pub to: usize,
}

pub(super) struct LoadModel {
    loads: Vec<Load>,
    /// The machine that each group came from.
    pub origin: Vec<usize>,
    /// The machine that each group is on.
    pub current: Vec<usize>,
}

/// The use of one resource.
struct Load {
    /// What each machine's units reserve.
    used: Vec<f64>,
    /// What each machine offers.
    offered: Vec<f64>,
    /// What each group needs.
    needs: Vec<f64>,
    /// No move changes this.
    mean_utilization: f64,
    /// The sum over the machines of their squared distances from the mean utilization.
    sum_of_squares: f64,
    squared_weight: f64,
}

impl LoadModel {
    pub fn of(search: &Search) -> Self {
        let Search { state, candidates, .. } = search;
        let index_of: BTreeMap<_, _> = state.hosts.keys().copied().zip(0..).collect();
        Self {
            loads: state.totals.resources().map(|resource| Load::of(search, resource)).collect(),
            origin: candidates.iter().map(|it| index_of[it.origin]).collect(),
            current: candidates.iter().map(|it| index_of[it.current]).collect(),
        }
    }

    pub fn reserves(&self, group: usize) -> bool {
        self.loads.iter().any(|load| load.needs[group] > 0.0)
    }

    /// The relocation that would bring the group back to where it is now.
    pub fn present_position(&self, group: usize) -> Relocation {
        Relocation { group, to: self.current[group] }
    }

    pub fn relocate(&mut self, Relocation { group, to }: Relocation) {
        let from = std::mem::replace(&mut self.current[group], to);
        for load in &mut self.loads {
            load.shift(load.needs[group], from, to);
        }
    }

    /// This is proportional to the weighted sum of the resources' standard deviations. A plain sum of
    /// squares would attend to the most uneven resource, and give away cheap gains in the others.
    pub fn unevenness(&self) -> f64 {
        let deviation = |load: &Load| (load.squared_weight * load.sum_of_squares).max(0.0).sqrt();
        self.loads.iter().map(deviation).sum()
    }
}

impl Load {
    fn of(search: &Search, resource: &Resource) -> Self {
        let Search { state, candidates, .. } = search;
        let hosts = || state.hosts.values();
        let used: Vec<_> = hosts().map(|host| host.reserved.get(resource) as f64).collect();
        let offered: Vec<_> =
            hosts().map(|host| host.machine.resources.get(resource) as f64).collect();
        let mean_utilization = state.totals.mean_utilization(resource, 0);
        let offering = used.iter().zip(&offered).filter(|(_, offered)| **offered > 0.0);
        let squares = offering.map(|(used, offered)| (used / offered - mean_utilization).powi(2));
        let needs = candidates.iter().map(|it| total_resources(&it.group).get(resource) as f64);
        Self {
            sum_of_squares: squares.sum(),
            used,
            offered,
            needs: needs.collect(),
            mean_utilization,
            squared_weight: state.weights.squared(resource),
        }
    }

    fn shift(&mut self, amount: f64, from: usize, to: usize) {
        self.used[from] -= amount;
        self.sum_of_squares += self.rise_on(to, amount) - self.rise_on(from, amount);
        self.used[to] += amount;
    }

    fn rise_on(&self, machine: usize, amount: f64) -> f64 {
        imbalance(self.used[machine], amount, self.offered[machine], self.mean_utilization)
    }
}
