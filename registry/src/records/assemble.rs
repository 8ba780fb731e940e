//! The model values that records add up to: the planner's input, and an agent's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleet_model::{
    Assignment, Cluster, DesiredState, Global, History, Intent, Invalidated, MachineId, Nonce,
    Snapshot, Unit, UnitName, UnitSpec,
};

use super::{Assigned, Records, entries_of};
use crate::key::Key;
use crate::{Error, MachineAssignments, Position};

impl Records {
    /// The planner's input, from the records of [`Scope::Everything`](crate::Scope::Everything).
    pub fn cluster(&mut self) -> Cluster {
        let mut cluster = self.assemble();
        self.add_remains(&mut cluster);
        self.load_policy_and_work(&mut cluster);
        self.load_reports(&mut cluster);
        cluster
    }

    /// Brings up to date what the last call left, at the cost of what has changed or is awake.
    pub fn refresh(&mut self, cluster: &mut Cluster) {
        let changes = self.changes.replace(Invalidated::default());
        let is_sound = self.damaged.is_empty() && cluster.unreadable.is_empty();
        if let Some(changes) = changes.filter(|_| is_sound) {
            self.load_staged(cluster);
            changes.machines.iter().for_each(|machine| self.load_machine(cluster, machine));
            changes.units.iter().for_each(|name| self.load_unit(cluster, name));
            self.load_policy_and_work(cluster);
            cluster.wake(&changes).iter().for_each(|name| self.load_unit(cluster, name));
            self.load_reports(cluster);
            if cluster.unreadable.is_empty() {
                return;
            }
        }
        // The old one goes first, so that there are never two in memory.
        *cluster = Cluster::default();
        *cluster = self.cluster();
    }

    /// Makes the next refresh give the whole cluster.
    pub fn forget_changes(&mut self) {
        self.changes = None;
    }

    fn assemble(&mut self) -> Cluster {
        let mut cluster =
            Cluster { unreadable: self.units_with_damaged_records(), ..Cluster::default() };
        let globals: Vec<_> =
            self.globals.iter().map(|(name, entry)| (name.clone(), entry.value)).collect();
        for (name, (intent, rank)) in globals {
            let unit = self.resolve_for(&mut cluster, &name, &intent);
            cluster.globals.extend(unit.map(|unit| (name, Global { unit, rank })));
        }
        self.load_staged(&mut cluster);
        self.presences.keys().for_each(|machine| self.load_machine(&mut cluster, machine));
        let names = self
            .units
            .keys()
            .chain(self.placements.keys())
            .chain(self.assignments.keys().map(|(name, _)| name));
        names
            .cloned()
            .collect::<BTreeSet<_>>()
            .iter()
            .for_each(|name| self.load_unit(&mut cluster, name));
        cluster
    }

    /// Notes in the cluster a text that cannot be used.
    fn resolve_for(
        &mut self,
        cluster: &mut Cluster,
        name: &UnitName,
        intent: &Intent,
    ) -> Option<Unit> {
        match self.resolve(name, intent) {
            Ok(unit) => {
                self.specs.insert(name.clone(), unit.spec.clone());
                Some(unit)
            }
            Err(error) => {
                tracing::warn!("{error}");
                cluster.unreadable.insert(name.clone());
                None
            }
        }
    }

    fn load_unit(&mut self, cluster: &mut Cluster, name: &UnitName) {
        cluster.forget(name);
        let copies: Vec<_> = entries_of(&self.assignments, name)
            .map(|(machine, entry)| (machine.clone(), entry.value, entry.created))
            .collect();
        for (machine, Assigned { intent, history }, since) in copies {
            let Some(unit) = self.resolve_for(cluster, name, &intent) else { continue };
            cluster
                .assignments
                .entry(name.clone())
                .or_default()
                .insert(machine, Assignment { unit, since, history });
        }
        let active =
            self.intent(name).copied().filter(|intent| intent.state != DesiredState::Inactive);
        let unit = active.and_then(|intent| self.resolve_for(cluster, name, &intent));
        cluster.units.extend(
            unit.filter(|unit| !unit.spec.placement.global).map(|unit| (name.clone(), unit)),
        );
        cluster
            .placements
            .extend(self.placement(name).map(|placement| (name.clone(), placement.clone())));
        if cluster.units.contains_key(name) {
            let refusals = self.statuses_of(name).filter_map(|(machine, status)| {
                let refusal = status.refusal()?;
                Some(((name.clone(), machine.clone()), (status.request, refusal)))
            });
            cluster.refusals.extend(refusals);
        } else if self.placement(name).is_some() && self.is_stateful(name) {
            cluster.unloaded.insert(name.clone());
        }
        cluster.histories.extend(self.newer_history(name).map(|history| (name.clone(), history)));
    }

    /// A record that cannot be read may be a stateful unit's, so it counts as one.
    fn is_stateful(&self, name: &UnitName) -> bool {
        self.unit(name).map_or(true, |unit| unit.is_some_and(|unit| unit.spec.is_stateful()))
    }

    /// The unit's history, if machines report anything that its placement does not have yet.
    pub(super) fn newer_history(&self, name: &UnitName) -> Option<History> {
        let placement = self.placement(name)?;
        // An old copy may report an earlier run, so the unit's own machine has the last word.
        let is_home = |(machine, _): &(&MachineId, _)| Some(*machine) == placement.machine();
        let elsewhere = self.statuses_of(name).filter(|report| !is_home(report));
        let reports = elsewhere.chain(self.statuses_of(name).filter(is_home));
        let history = reports.fold(placement.history, |history, (_, status)| history.after(status));
        (history != placement.history).then_some(history)
    }

    fn load_staged(&mut self, cluster: &mut Cluster) {
        cluster.staged.clear();
        let staged: Vec<_> =
            self.staged.iter().map(|(key, entry)| (key.clone(), entry.value)).collect();
        for ((name, machine), (intent, rank)) in staged {
            let Some(unit) = self.resolve_for(cluster, &name, &intent) else { continue };
            cluster.staged.entry(machine).or_default().insert(name, Global { unit, rank });
        }
    }

    /// The globals and their staged versions must be in the cluster.
    fn load_machine(&self, cluster: &mut Cluster, id: &MachineId) {
        cluster.machines.remove(id);
        cluster.machines.extend(self.machine(id).map(|machine| (id.clone(), machine)));
        let has_it = |spec: &&Arc<UnitSpec>| {
            let installed =
                self.status(&spec.name, id).and_then(|status| status.installed.as_ref());
            spec.reserves() && installed.is_some_and(|(hash, _)| *hash == spec.version())
        };
        let versions = cluster.globals_on(id).map(|global| &global.unit.spec);
        let held: Vec<_> = versions.filter(has_it).map(|spec| spec.name.clone()).collect();
        cluster.reserving_globals.values_mut().for_each(|holders| _ = holders.remove(id));
        for name in held {
            cluster.reserving_globals.entry(name).or_default().insert(id.clone());
        }
    }

    fn load_policy_and_work(&self, cluster: &mut Cluster) {
        cluster.headroom = self.policy.get(&()).and_then(|entry| entry.value.clone());
        cluster.awaited = self.awaited().cloned().collect();
        cluster.lost = self.lost().cloned().collect();
        cluster.removed = self.removed_by_stacks().cloned().collect();
        cluster.rolling = self.rolling_units().cloned().collect();
        let running = self.running_operations();
        cluster.operations =
            running.map(|(id, operation)| (id, (operation.clone(), self.steps(id)))).collect();
        let vacant = self.vacancies.iter().filter(|(machine, said)| {
            self.settings(machine).is_some_and(|settings| settings.drained_by == Some(said.value))
        });
        cluster.vacant = vacant.map(|(machine, _)| machine.clone()).collect();
    }

    fn load_reports(&self, cluster: &mut Cluster) {
        let copied =
            cluster.assignments.iter().filter(|(_, on)| on.len() > 1).map(|(name, _)| name);
        let exclusive = cluster.units.iter().filter(|(_, unit)| !unit.spec.may_overlap());
        let exclusive = exclusive.map(|(name, _)| name);
        let of_units = copied.chain(exclusive).chain(&cluster.rolling).flat_map(|name| {
            self.statuses_of(name).map(move |(machine, status)| (name, machine, status))
        });
        let concerned = cluster.machines_in_operations();
        let all = (!concerned.is_empty()).then(|| self.statuses()).into_iter().flatten();
        let mut reports = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (name, machine, status) in
            of_units.chain(all.filter(|(_, machine, _)| concerned.contains(machine)))
        {
            reports.entry(machine.clone()).or_default().insert(name.clone(), status.clone());
        }
        cluster.reports = reports;
    }

    /// What remains of a destroyed unit need not be readable to be withdrawn.
    fn add_remains(&self, cluster: &mut Cluster) {
        let destroyed = |name: &UnitName| self.unit_revision(name) == 0;
        let damaged = self.damaged.keys().filter_map(|key| match key {
            Key::Assignment(machine, name) => Some((name, machine)),
            _ => None,
        });
        for (name, machine) in self.assignments.keys().map(|(n, m)| (n, m)).chain(damaged) {
            if cluster.unreadable.contains(name) && destroyed(name) {
                let spec = Arc::new(UnitSpec::best_effort(name.clone(), ""));
                let intent = Intent::new(spec.file.id(), DesiredState::Inactive, Nonce::NONE);
                let remains = Assignment {
                    unit: Unit { spec, intent },
                    since: i64::from(u32::MAX),
                    history: History::default(),
                };
                let on = cluster.assignments.entry(name.clone()).or_default();
                on.entry(machine.clone()).or_insert(remains);
            }
        }
        cluster.unreadable.retain(|name| !destroyed(name));
    }

    /// From the records of [`Scope::Everything`](crate::Scope::Everything). It lacks units that
    /// cannot be read.
    pub fn snapshot(&mut self) -> Result<Snapshot, Error> {
        let cluster = self.cluster();
        let inactive: Vec<_> = self.inactive().collect();
        Snapshot::of(&cluster, &inactive).map_err(|error| Error::Unreadable(error.to_string()))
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

    /// The record that was written last of those that tell machines what to run, and when.
    fn latest_order(&self) -> Option<(Key, i64)> {
        let assigned = self
            .assignments
            .iter()
            .map(|((name, id), entry)| (Key::Assignment(id.clone(), name.clone()), entry.modified));
        let staged = self
            .staged
            .iter()
            .map(|((name, id), entry)| (Key::Staged(id.clone(), name.clone()), entry.modified));
        let globals =
            self.globals.iter().map(|(name, entry)| (Key::Global(name.clone()), entry.modified));
        let settings =
            self.settings.iter().map(|(id, entry)| (Key::Settings(id.clone()), entry.modified));
        assigned.chain(staged).chain(globals).chain(settings).max_by_key(|(_, written)| *written)
    }

    /// From the records of [`Scope::Agent`](crate::Scope::Agent).
    pub fn orders(&mut self, machine: &MachineId) -> Result<MachineAssignments, Error> {
        self.intact(&Key::Settings(machine.clone()))?;
        let emptied = || Error::Unreadable("the registry has lost its cluster record".into());
        let header = self.header().ok_or_else(emptied)?;
        let (id, position) = (
            header.id.clone(),
            Position {
                epoch: header.epoch,
                revision: self.revision,
                latest_write: self.latest_order().map(|(key, at)| (key.to_string(), at)),
            },
        );
        let cluster = self.assemble();
        let globals = cluster.globals_on(machine).cloned().collect();
        let Cluster { assignments, unreadable, .. } = cluster;
        Ok(MachineAssignments {
            cluster: id,
            position,
            settings: self.settings(machine).cloned(),
            known: self.units.keys().cloned().collect(),
            assigned: assignments.into_values().filter_map(|mut on| on.remove(machine)).collect(),
            globals,
            templates: self
                .inactive()
                .map(|unit| unit.spec)
                .filter(|spec| spec.name.is_template())
                .collect(),
            unreadable,
        })
    }
}
