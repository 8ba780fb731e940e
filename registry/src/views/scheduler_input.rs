//! The scheduler's input, a [`Cluster`], from the records of `Scope::Everything`.
//!
//! [`Records::cluster`] builds a whole one. The leader instead keeps its `Cluster` from plan to
//! plan, and reloads only the parts that have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleet_model::{
    Assignment, Cluster, DesiredState, Global, History, Intent, Invalidated, MachineId, Nonce,
    RefusalKind, Snapshot, Unit, UnitName, UnitSpec, UnitStatus,
};

use crate::error::{Error, Unreadable};
use crate::kinds::assignment::AssignmentRecord;
use crate::kinds::global::{GlobalRecord, StoredGlobal};
use crate::kinds::job::JobRecord;
use crate::kinds::machine_settings::SettingsRecord;
use crate::kinds::placement::PlacementRecord;
use crate::kinds::presence::PresenceRecord;
use crate::kinds::staged::StagedRecord;
use crate::kinds::unit::UnitRecord;
use crate::records::Records;
use crate::schema::ids::UnitOnMachine;

impl Records {
    pub fn cluster(&mut self) -> Cluster {
        let cluster = self.units_and_machines();
        self.complete(cluster)
    }

    /// Enough of the cluster to say what these machines hold. The others lack units in it.
    pub fn cluster_around(&mut self, machines: &BTreeSet<MachineId>) -> Cluster {
        let copies = self.table::<AssignmentRecord>();
        let units_on = |machines: &BTreeSet<&MachineId>| -> BTreeSet<UnitName> {
            let there = copies.ids().filter(|id| machines.contains(&id.machine));
            there.map(|id| id.unit.clone()).collect()
        };
        // Whether the copy of a moving unit counts depends on its other machine.
        let own = units_on(&machines.iter().collect());
        let concerned =
            own.iter().flat_map(|name| copies.of_unit(name)).map(|(machine, _)| machine);
        let names = units_on(&concerned.collect());
        let cluster = self.machines_with(&names);
        self.complete(cluster)
    }

    fn complete(&self, mut cluster: Cluster) -> Cluster {
        self.add_remains_of_destroyed_units(&mut cluster);
        self.reload_cluster_wide(&mut cluster);
        self.reload_reports(&mut cluster);
        cluster
    }

    /// The cluster as `fleetctl snapshot` saves it. It lacks the units that cannot be read.
    pub fn snapshot(&mut self) -> Result<Snapshot, Error> {
        let cluster = self.cluster();
        let inactive: Vec<_> = self.inactive_units().collect();
        Snapshot::of(&cluster, &inactive).map_err(|error| Unreadable::Snapshot(error.into()).into())
    }

    /// Reloads these units and machines, and everything that is small enough to reload each time.
    /// The globals must be current. The caller finishes with [`Self::reload_reports`].
    pub fn reload(&mut self, cluster: &mut Cluster, invalidated: &Invalidated) {
        self.reload_staged(cluster);
        for machine in invalidated.machines.union(&invalidated.globals_on) {
            self.reload_machine(cluster, machine);
        }
        for name in &invalidated.units {
            self.reload_unit(cluster, name);
        }
        self.reload_cluster_wide(cluster);
    }

    /// Replaces the cluster's globals, and returns those that it had.
    pub fn reload_globals(&mut self, cluster: &mut Cluster) -> BTreeMap<UnitName, Global> {
        let earlier = std::mem::take(&mut cluster.globals);
        let globals = self.table::<GlobalRecord>().iter();
        let globals: Vec<_> = globals.map(|(name, global)| (name.clone(), *global)).collect();
        for (name, StoredGlobal { intent, rank }) in globals {
            if let Some(unit) = self.resolve_for(cluster, &name, &intent) {
                cluster.globals.insert(name, Global { unit, rank });
            }
        }
        cluster.reserving_globals.retain(|name, _| cluster.globals.contains_key(name));
        earlier
    }

    /// Replaces all that the cluster holds of a regular unit.
    pub fn reload_unit(&mut self, cluster: &mut Cluster, name: &UnitName) {
        cluster.forget(name);
        let copies = self.table::<AssignmentRecord>().of_unit(name);
        let copies: Vec<_> =
            copies.map(|(machine, entry)| (machine.clone(), entry.clone())).collect();
        for (machine, entry) in copies {
            let Some(unit) = self.resolve_for(cluster, name, &entry.value.intent) else { continue };
            let assignment =
                Assignment { unit, since: entry.created, history: entry.value.history };
            cluster
                .assignments
                .entry(name.clone())
                .or_default()
                .insert(machine, Box::new(assignment));
        }

        let active =
            self.intent(name).copied().filter(|intent| intent.state != DesiredState::Inactive);
        let unit = active.and_then(|intent| self.resolve_for(cluster, name, &intent));
        let placement = self.placement(name);
        if let Some(unit) = unit.filter(|unit| !unit.spec.placement.global) {
            cluster.units.insert(name.clone(), unit);
            for (machine, status) in self.statuses_of(name) {
                if let Some(refusal) = status.refusal() {
                    cluster
                        .refusals
                        .insert((name.clone(), machine.clone()), (status.request, refusal));
                }
            }
        } else if placement.is_some() && self.may_be_stateful(name) {
            cluster.unloaded.insert(name.clone());
        }
        if let Some(placement) = placement {
            cluster.placements.insert(name.clone(), placement.clone());
        }
        if let Some(job) = self.table::<JobRecord>().get(name) {
            cluster.jobs.insert(name.clone(), job.clone());
        }
        if let Some(history) = self.newer_history(name) {
            cluster.histories.insert(name.clone(), history);
        }
    }

    /// Loads the statuses that a plan may wait for. The others would only cost time to copy.
    pub fn reload_reports(&self, cluster: &mut Cluster) {
        let mut reports = BTreeMap::<MachineId, BTreeMap<UnitName, UnitStatus>>::new();
        let mut add = |name: &UnitName, machine: &MachineId, status: &UnitStatus| {
            reports.entry(machine.clone()).or_default().insert(name.clone(), status.clone());
        };

        let moving = cluster.assignments.iter().filter(|(_, copies)| copies.len() > 1);
        let exclusive = cluster.units.iter().filter(|(_, unit)| !unit.spec.may_overlap());
        let names = moving.map(|(name, _)| name).chain(exclusive.map(|(name, _)| name));
        for name in names.chain(&cluster.rolling) {
            for (machine, status) in self.statuses_of(name) {
                add(name, machine, status);
            }
        }

        // Whether `MoveAfter=` moves an instance depends on how its siblings fare.
        let failing =
            cluster.refusals.iter().filter(|(_, (_, it))| it.kind == RefusalKind::KeepsFailing);
        let families: BTreeSet<_> = failing.filter_map(|((name, _), _)| name.family()).collect();
        if !families.is_empty() {
            for (name, machine, status) in self.statuses() {
                if name.family().is_some_and(|family| families.contains(&family)) {
                    add(name, machine, status);
                }
            }
        }

        let in_operations = cluster.machines_in_operations();
        if !in_operations.is_empty() {
            for (name, machine, status) in self.statuses() {
                if in_operations.contains(machine) {
                    add(name, machine, status);
                }
            }
        }
        cluster.reports = reports;
    }

    /// The part of the cluster that an agent needs too.
    pub(super) fn units_and_machines(&mut self) -> Cluster {
        // A destroyed unit is there for as long as it has a placement or an assignment.
        let placed = self.table::<PlacementRecord>().ids();
        let assigned = self.table::<AssignmentRecord>().ids().map(|id| &id.unit);
        let names = self.unit_names().chain(placed).chain(assigned).cloned().collect();
        self.machines_with(&names)
    }

    /// All machines and globals, and these regular units.
    fn machines_with(&mut self, names: &BTreeSet<UnitName>) -> Cluster {
        let mut cluster =
            Cluster { unreadable: self.units_held_back_by_damage(), ..Cluster::default() };
        self.reload_globals(&mut cluster);
        self.reload_staged(&mut cluster);
        for machine in self.table::<PresenceRecord>().ids() {
            self.reload_machine(&mut cluster, machine);
        }
        for name in names {
            self.reload_unit(&mut cluster, name);
        }
        cluster
    }

    /// Resolves an intent and remembers its options, or marks the unit as unreadable in the cluster.
    fn resolve_for(
        &mut self,
        cluster: &mut Cluster,
        name: &UnitName,
        intent: &Intent,
    ) -> Option<Unit> {
        match self.resolve(name, intent) {
            Ok(mut unit) => {
                if let Some(new) = Arc::get_mut(&mut unit.spec) {
                    self.share_options(new);
                    self.specs.insert(name.clone(), unit.spec.clone());
                }
                Some(unit)
            }
            Err(error) => {
                tracing::warn!("{error}");
                cluster.unreadable.insert(name.clone());
                None
            }
        }
    }

    /// Units are resolved in the order of their names, and a template's instances nearly always have
    /// equal options. So comparing with the last unit saves most copies.
    fn share_options(&mut self, spec: &mut UnitSpec) {
        if spec.placement == self.last_options {
            spec.placement = self.last_options.clone();
        } else {
            self.last_options = spec.placement.clone();
        }
    }

    /// A unit whose record cannot be read may be stateful, so it counts as one.
    fn may_be_stateful(&self, name: &UnitName) -> bool {
        match self.unit(name) {
            Ok(unit) => unit.is_some_and(|unit| unit.spec.is_stateful()),
            Err(_) => true,
        }
    }

    fn reload_staged(&mut self, cluster: &mut Cluster) {
        cluster.staged.clear();
        let staged = self.table::<StagedRecord>().iter();
        let staged: Vec<_> = staged.map(|(id, global)| (id.clone(), *global)).collect();
        for (id, StoredGlobal { intent, rank }) in staged {
            if let Some(unit) = self.resolve_for(cluster, &id.unit, &intent) {
                cluster
                    .staged
                    .entry(id.machine)
                    .or_default()
                    .insert(id.unit, Global { unit, rank });
            }
        }
    }

    /// The globals and their staged versions must be in the cluster already.
    fn reload_machine(&self, cluster: &mut Cluster, id: &MachineId) {
        match self.machine(id) {
            Some(machine) => cluster.machines.insert(id.clone(), machine),
            None => cluster.machines.remove(id),
        };

        let is_installed = |spec: &UnitSpec| {
            let installed =
                self.status(&spec.name, id).and_then(|status| status.installed.as_ref());
            installed.is_some_and(|(version, _)| *version == spec.version())
        };
        let globals = cluster.globals_on(id).map(|global| &global.unit.spec);
        let reserving = globals.filter(|spec| spec.reserves() && is_installed(spec));
        let reserving: Vec<_> = reserving.map(|spec| spec.name.clone()).collect();
        for machines in cluster.reserving_globals.values_mut() {
            machines.remove(id);
        }
        for name in reserving {
            cluster.reserving_globals.entry(name).or_default().insert(id.clone());
        }
    }

    fn reload_cluster_wide(&self, cluster: &mut Cluster) {
        // A policy that cannot be read must not keep every unit from being placed.
        cluster.headroom = self.headroom().ok().flatten().cloned();
        cluster.awaited = self.awaited().cloned().collect();
        cluster.lost = self.lost().cloned().collect();
        cluster.vacant = self.vacant_machines().cloned().collect();
        cluster.removed = self.removed_by_stacks().cloned().collect();
        cluster.rolling = self.rolling_units().collect();
        let running = self.running_operations();
        cluster.operations =
            running.map(|(id, operation)| (id, (operation.clone(), self.steps(id)))).collect();
        cluster.unmet_waits = self.unmet_waits(cluster);
    }

    /// A destroyed unit must be withdrawn even if its assignments or its text cannot be read. So
    /// each such assignment is given to the scheduler with an empty unit in it.
    fn add_remains_of_destroyed_units(&self, cluster: &mut Cluster) {
        for UnitOnMachine { unit: name, machine } in self.table::<AssignmentRecord>().all_ids() {
            if cluster.unreadable.contains(name) && !self.has_unit(name) {
                let spec = Arc::new(UnitSpec::best_effort(name.clone(), ""));
                let intent = Intent::new(spec.file.id(), DesiredState::Inactive, Nonce::NONE);
                let remains = Assignment {
                    unit: Unit { spec, intent },
                    // It counts as new, so that it displaces nothing.
                    since: i64::from(u32::MAX),
                    history: History::default(),
                };
                let copies = cluster.assignments.entry(name.clone()).or_default();
                copies.entry(machine.clone()).or_insert(Box::new(remains));
            }
        }
        cluster.unreadable.retain(|name| self.has_unit(name));
    }

    /// The units that must be left exactly as they are. A damaged status or placement is simply
    /// written again, so it holds no unit back.
    fn units_held_back_by_damage(&self) -> BTreeSet<UnitName> {
        let mut names = self.units_with_damaged_intents();
        names.extend(self.table::<JobRecord>().damaged.keys().cloned());
        let presences = self.table::<PresenceRecord>().damaged.keys();
        for machine in presences.chain(self.table::<SettingsRecord>().damaged.keys()) {
            let there = self.table::<AssignmentRecord>().ids().filter(|id| id.machine == *machine);
            names.extend(there.map(|id| id.unit.clone()));
        }
        names
    }

    /// The units for which a record that names a text cannot be read.
    pub(super) fn units_with_damaged_intents(&self) -> BTreeSet<UnitName> {
        let units = self.table::<UnitRecord>().damaged.keys();
        let globals = self.table::<GlobalRecord>().damaged.keys();
        let assigned = self.table::<AssignmentRecord>().damaged.keys().map(|id| &id.unit);
        let staged = self.table::<StagedRecord>().damaged.keys().map(|id| &id.unit);
        units.chain(globals).chain(assigned).chain(staged).cloned().collect()
    }
}
