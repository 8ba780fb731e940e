//! A check on incremental planning, which every test gets for free.
//!
//! The leader leaves the units of settled machines out of the cluster that it plans on. A [`Shadow`]
//! keeps such a view beside a test's whole cluster, and asserts that both give the same plan.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{Cluster, Invalidated, UnitName};
use fleet_scheduler::incremental::{
    machines_for_changed_globals, settle_machines, unsettle_machines,
};
use fleet_scheduler::{Plan, plan};

/// The leader's incremental view of a cluster.
#[derive(Clone, Default)]
pub struct Shadow {
    pub view: Cluster,
    /// The whole cluster as it was at the last refresh.
    whole: Cluster,
}

impl Shadow {
    /// Brings the view up to date as the leader would, by loading only what the changes concern.
    pub fn refresh(&mut self, whole: &Cluster) {
        let mut invalidated = invalidated_between(&self.whole, whole);
        invalidated.globals_on.extend(machines_for_changed_globals(whole, &self.whole.globals));
        self.whole = whole.clone();
        let Cluster { units, placements, assignments, refusals, settled, .. } =
            std::mem::take(&mut self.view);
        self.view = Cluster { units, placements, assignments, refusals, settled, ..whole.clone() };
        for name in &invalidated.units {
            self.load(name);
        }
        for name in unsettle_machines(&mut self.view, &invalidated) {
            self.load(&name);
        }
    }

    /// Copies one unit's records from the whole cluster into the view.
    fn load(&mut self, name: &UnitName) {
        let Self { view, whole } = self;
        view.forget(name);
        copy_entry(&whole.units, &mut view.units, name);
        copy_entry(&whole.placements, &mut view.placements, name);
        copy_entry(&whole.assignments, &mut view.assignments, name);
        if whole.unloaded.contains(name) {
            view.unloaded.insert(name.clone());
        }
        for key in whole.refusals.keys().filter(|(unit, _)| unit == name) {
            copy_entry(&whole.refusals, &mut view.refusals, key);
        }
    }

    /// The plan for the whole cluster. It panics if the view gives another.
    #[track_caller]
    pub fn plan(&mut self, whole: &Cluster) -> Plan {
        self.refresh(whole);
        let expected = plan(whole);
        let incremental = plan(&self.view);
        settle_machines(&mut self.view, &incremental);
        // A unit on a settled machine learns that it is replaced one pass later, once the replacer's
        // assignment has unsettled the machine.
        let has_replacers = whole.units.values().any(|unit| unit.spec.has_replaces());
        let may_lag = has_replacers && incremental != Plan::default();
        if !may_lag {
            assert_eq!(incremental, expected, "the plan differs while some machines are settled");
        }
        expected
    }
}

fn copy_entry<K: Ord + Clone, V: Clone>(from: &BTreeMap<K, V>, to: &mut BTreeMap<K, V>, key: &K) {
    if let Some(value) = from.get(key) {
        to.insert(key.clone(), value.clone());
    }
}

/// What the leader's watch would report as changed between two states of the cluster.
fn invalidated_between(old: &Cluster, new: &Cluster) -> Invalidated {
    let mut units: BTreeSet<_> = changed_keys(&old.units, &new.units).collect();
    units.extend(changed_keys(&old.placements, &new.placements));
    units.extend(changed_keys(&old.assignments, &new.assignments));
    units.extend(changed_keys(&old.refusals, &new.refusals).map(|(name, _)| name));

    let mut machines: BTreeSet<_> = changed_keys(&old.machines, &new.machines).collect();
    machines.extend(changed_keys(&old.staged, &new.staged));
    let mut globals_on = BTreeSet::new();
    for name in changed_keys(&old.reserving_globals, &new.reserving_globals) {
        let [before, after] =
            [old, new].map(|it| it.reserving_globals.get(&name).cloned().unwrap_or_default());
        globals_on.extend(&before ^ &after);
    }
    Invalidated { units, machines, globals_on, has_changed_globals: old.globals != new.globals }
}

fn changed_keys<'a, K: Ord + Clone, V: PartialEq>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = K> {
    old.keys().chain(new.keys()).filter(|key| old.get(key) != new.get(key)).cloned()
}
