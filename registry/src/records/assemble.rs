//! The model values that records add up to: the planner's input, and an agent's.

use std::collections::BTreeSet;
use std::sync::Arc;

use fleet_model::{
    Assignment, Cluster, DesiredState, Global, Intent, MachineId, MachineSettings, Request,
    Snapshot, Token, Unit, UnitName, UnitSpec, UnitStatus,
};

use super::{ClusterId, Entry, Records, Specs};
use crate::Error;
use crate::key::Key;

/// What one machine has been told to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Orders {
    pub cluster: ClusterId,
    pub settings: Option<MachineSettings>,
    pub assigned: Vec<Assignment>,
    pub globals: Vec<Global>,
    /// Those of the units asked about that the cluster has, here or not.
    pub known: BTreeSet<UnitName>,
    pub unreadable: BTreeSet<UnitName>,
}

impl Records {
    /// The planner's input, from the records of [`Scope::Everything`](crate::Scope::Everything).
    pub fn cluster(&mut self) -> Cluster {
        let mut cluster = self.assemble();
        // What remains of a destroyed unit need not be readable to be withdrawn.
        let destroyed = |name: &UnitName| self.unit_revision(name) == 0;
        let damaged = self.damaged.keys().filter_map(|key| match key {
            Key::Assignment(machine, name) => Some((name, machine)),
            _ => None,
        });
        for (name, machine) in self.assignments.keys().map(|(n, m)| (n, m)).chain(damaged) {
            if cluster.unreadable.contains(name) && destroyed(name) {
                let spec = Arc::new(UnitSpec::best_effort(name.clone(), ""));
                let (state, token) = (DesiredState::Inactive, Token::NONE);
                let intent = Intent { text: spec.file.id(), state, run: token, request: token };
                let remains =
                    Assignment { unit: Unit { spec, intent }, since: i64::from(u32::MAX) };
                let on = cluster.assignments.entry(name.clone()).or_default();
                on.entry(machine.clone()).or_insert(remains);
            }
        }
        cluster.unreadable.retain(|name| !destroyed(name));
        cluster.headroom = self.policy.get(&()).and_then(|entry| entry.value.clone());
        let versions = cluster.globals.iter().chain(cluster.staged.values().flatten());
        let reserving: BTreeSet<_> = versions
            .filter(|(_, global)| global.unit.spec.reserves())
            .map(|(name, _)| name.clone())
            .collect();
        for name in reserving {
            let has_it = |(machine, status): &(&MachineId, &UnitStatus)| {
                let version =
                    cluster.global_on(&name, machine).map(|global| global.unit.spec.hash());
                status.installed.as_ref().is_some_and(|(hash, _)| Some(*hash) == version)
            };
            let holders =
                self.statuses_of(&name).filter(has_it).map(|(id, _)| id.clone()).collect();
            cluster.reserving_globals.insert(name, holders);
        }
        self.add_operations(&mut cluster);
        cluster
    }

    fn add_operations(&self, cluster: &mut Cluster) {
        let mut concerned = BTreeSet::new();
        for (id, operation) in self.running_operations() {
            let steps = self.steps(id);
            let open = steps.values().filter(|step| !step.stage.is_final());
            concerned.extend(open.flat_map(|step| step.to.iter().chain([&step.from])).cloned());
            if let Request::Drain { machines, .. } = &operation.request {
                concerned.extend(machines.iter().cloned());
            }
            cluster.operations.insert(id, (operation.clone(), steps));
        }
        let has_copies = |name| cluster.assignments.get(name).is_some_and(|on| on.len() > 1);
        let rolling = self.rolling_units();
        for (name, machine, status) in self.statuses() {
            if concerned.contains(machine) || has_copies(name) || rolling.contains(name) {
                cluster
                    .reports
                    .entry(machine.clone())
                    .or_default()
                    .insert(name.clone(), status.clone());
            }
        }
        let vacant = self.vacancies.iter().filter(|(machine, said)| {
            self.settings(machine).is_some_and(|settings| settings.drained_by == Some(said.value))
        });
        cluster.vacant = vacant.map(|(machine, _)| machine.clone()).collect();
    }

    /// From the records of [`Scope::Everything`](crate::Scope::Everything). It lacks units that
    /// cannot be read.
    pub fn snapshot(&mut self) -> Result<Snapshot, Error> {
        let cluster = self.cluster();
        let inactive: Vec<_> = self.inactive().collect();
        Snapshot::of(&cluster, &inactive).map_err(|error| Error::Unreadable(error.to_string()))
    }

    fn assemble(&mut self) -> Cluster {
        let mut cluster = Cluster::default();
        let mut specs = Specs::new();
        let mut unreadable = self.units_with_damaged_records();
        let mut resolve = |name: &UnitName, intent: &Intent| {
            let key = (name.clone(), intent.text);
            if let Some(spec) = specs.get(&key) {
                return Some(Unit { spec: spec.clone(), intent: *intent });
            }
            match self.resolve(name, intent) {
                Ok(unit) => {
                    specs.insert(key, unit.spec.clone());
                    Some(unit)
                }
                Err(error) => {
                    tracing::warn!("{error}");
                    unreadable.insert(name.clone());
                    None
                }
            }
        };
        let active = self.units.iter().filter(|(_, e)| e.value.0.state != DesiredState::Inactive);
        for (name, entry) in active {
            let regular =
                resolve(name, &entry.value.0).filter(|unit| !unit.spec.constraints.global);
            cluster.units.extend(regular.map(|unit| (name.clone(), unit)));
        }
        for (name, Entry { value: (intent, rank), .. }) in &self.globals {
            let global = resolve(name, intent).map(|unit| Global { unit, rank: *rank });
            cluster.globals.extend(global.map(|global| (name.clone(), global)));
        }
        for ((name, machine), Entry { value: (intent, rank), .. }) in &self.staged {
            let Some(unit) = resolve(name, intent) else { continue };
            cluster
                .staged
                .entry(machine.clone())
                .or_default()
                .insert(name.clone(), Global { unit, rank: *rank });
        }
        for ((name, machine), entry) in &self.assignments {
            let Some(unit) = resolve(name, &entry.value) else { continue };
            let on = cluster.assignments.entry(name.clone()).or_default();
            on.insert(machine.clone(), Assignment { unit, since: entry.created });
        }
        cluster.machines = self.machines().map(|machine| (machine.id.clone(), machine)).collect();
        cluster.placements =
            self.placements.iter().map(|(name, e)| (name.clone(), e.value.clone())).collect();
        cluster.refusals = (self.statuses.iter())
            .filter_map(|(key, e)| Some((key.clone(), (e.value.request, e.value.refusal()?))))
            .collect();
        cluster.awaited = self.awaited().cloned().collect();
        cluster.unreadable = unreadable;
        self.specs = specs;
        cluster
    }

    /// A damaged status or placement is simply written again, so it holds no unit back.
    fn units_with_damaged_records(&self) -> BTreeSet<UnitName> {
        let mut names = BTreeSet::new();
        for key in self.damaged.keys() {
            match key {
                Key::Unit(name)
                | Key::Global(name)
                | Key::Assignment(_, name)
                | Key::Staged(_, name) => {
                    names.insert(name.clone());
                }
                Key::Presence(id) | Key::Settings(id) => {
                    let there = self.assignments.keys().filter(|(_, machine)| machine == id);
                    names.extend(there.map(|(name, _)| name.clone()));
                }
                _ => {}
            }
        }
        names
    }

    /// From the records of [`Scope::Agent`](crate::Scope::Agent).
    pub fn orders(&mut self, machine: &MachineId) -> Result<Orders, Error> {
        self.intact(&Key::Settings(machine.clone()))?;
        let emptied = || Error::Unreadable("the registry has lost its cluster record".into());
        let id = self.cluster.get(&()).ok_or_else(emptied)?.value.1.clone();
        let cluster = self.assemble();
        let globals = cluster.globals_on(machine).cloned().collect();
        let Cluster { assignments, unreadable, .. } = cluster;
        Ok(Orders {
            cluster: id,
            settings: self.settings(machine).cloned(),
            known: self.units.keys().cloned().collect(),
            assigned: assignments.into_values().filter_map(|mut on| on.remove(machine)).collect(),
            globals,
            unreadable,
        })
    }
}
