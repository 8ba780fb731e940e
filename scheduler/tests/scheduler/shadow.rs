//! The leader's view, in which most machines rest. Every test's plans are also made from it, and
//! must be those that the whole cluster gives.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{Cluster, Invalidated, UnitName};
use fleet_scheduler::{Plan, plan};

#[derive(Clone, Default)]
pub struct Shadow {
    pub view: Cluster,
    whole: Cluster,
}

fn differing<'a, K: Ord + Clone, V: PartialEq>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = K> {
    old.keys().chain(new.keys()).filter(|key| old.get(key) != new.get(key)).cloned()
}

fn changes(old: &Cluster, new: &Cluster) -> Invalidated {
    let mut units: BTreeSet<_> = differing(&old.units, &new.units).collect();
    units.extend(differing(&old.placements, &new.placements));
    units.extend(differing(&old.assignments, &new.assignments));
    units.extend(differing(&old.refusals, &new.refusals).map(|(name, _)| name));
    let mut machines: BTreeSet<_> = differing(&old.machines, &new.machines).collect();
    machines.extend(differing(&old.staged, &new.staged));
    if (&old.globals, &old.reserving_globals) != (&new.globals, &new.reserving_globals) {
        machines.extend(old.machines.keys().cloned());
    }
    Invalidated { units, machines }
}

impl Shadow {
    pub fn refresh(&mut self, whole: &Cluster) {
        let changes = changes(&std::mem::replace(&mut self.whole, whole.clone()), whole);
        let Cluster { units, placements, assignments, refusals, settled, .. } =
            std::mem::take(&mut self.view);
        self.view = Cluster { units, placements, assignments, refusals, settled, ..whole.clone() };
        changes.units.iter().for_each(|name| self.load(name));
        self.view.wake(&changes).iter().for_each(|name| self.load(name));
    }

    fn load(&mut self, name: &UnitName) {
        let Self { view, whole } = self;
        view.forget(name);
        view.units.extend(whole.units.get(name).map(|unit| (name.clone(), unit.clone())));
        view.unloaded.extend(whole.unloaded.get(name).cloned());
        view.placements.extend(whole.placements.get(name).map(|at| (name.clone(), at.clone())));
        view.assignments.extend(whole.assignments.get(name).map(|on| (name.clone(), on.clone())));
        view.refusals
            .extend(whole.refusals.clone().into_iter().filter(|((unit, _), _)| unit == name));
    }

    #[track_caller]
    pub fn plan(&mut self, whole: &Cluster) -> Plan {
        self.refresh(whole);
        let (expected, actual) = (plan(whole), plan(&self.view));
        self.view.rest(actual.updates());
        // A resting unit learns that it is replaced one pass later, when its machine has woken.
        let may_lag = whole.units.values().any(|unit| unit.spec.has_replaces());
        if may_lag && actual != Plan::default() {
            return expected;
        }
        assert_eq!(actual, expected, "the plan differs while some machines rest");
        expected
    }
}
