//! Which units a machine may start when it boots and cannot reach the cluster. This is pure.
//!
//! While the machine was off, the leader may have started its units elsewhere. So only those qualify
//! that the leader never moves by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleet_model::{DesiredState, Unit, UnitName, UnitSpec};

use super::desired::DesiredUnits;
use crate::names;
use crate::placement::PlacementFacts;

/// What a machine runs until the cluster tells it better.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct BootUnits {
    pub units: Vec<Unit>,
    /// The templates that the sockets among the units start for each connection.
    pub templates: Vec<Arc<UnitSpec>>,
}

type Units<'a> = BTreeMap<&'a UnitName, &'a Unit>;

impl BootUnits {
    /// Chooses among the units that the machine has admitted.
    pub fn of(desired: &DesiredUnits) -> Self {
        let mut chosen = units_that_stay(desired);
        // A fenced unit needs its lock, which only the cluster can give.
        chosen.retain(|_, unit| !unit.spec.is_fenced());
        while let Some(name) = find_incomplete(desired, &chosen) {
            chosen.remove(name);
        }

        let needed: BTreeSet<_> =
            chosen.values().filter_map(|unit| unit.spec.connection_template()).collect();
        Self {
            units: chosen.values().map(|unit| without_one_time_work(unit, &chosen)).collect(),
            templates: needed.iter().filter_map(|it| desired.templates.get(it)).cloned().collect(),
        }
    }

    pub fn into_desired(self) -> DesiredUnits {
        let wanted = self.units.into_iter().map(|unit| (unit.spec.name.clone(), unit));
        let templates = self.templates.into_iter().map(|spec| (spec.name.clone(), spec));
        DesiredUnits {
            wanted: wanted.collect(),
            templates: templates.collect(),
            ..DesiredUnits::default()
        }
    }
}

/// The globals, and the regular units that wait for this machine when it is lost.
fn units_that_stay(desired: &DesiredUnits) -> Units<'_> {
    let stays = |unit: &Unit| {
        let spec = &unit.spec;
        spec.is_global() || spec.is_pinned() || desired.history(&spec.name).is_bound(spec)
    };
    let mut staying: Units = desired.wanted.iter().filter(|(_, unit)| stays(unit)).collect();

    // A `MachineOf=` group moves only as a whole, so one member that stays holds all the others.
    // A global holds nothing, because its followers can join it on any other machine.
    let mut pairs = Vec::new();
    for follower in desired.wanted.values() {
        let targets = follower.spec.machine_of().iter().filter_map(|it| desired.wanted.get(it));
        for target in targets.filter(|target| !target.spec.is_global()) {
            pairs.extend([(follower, target), (target, follower)]);
        }
    }
    loop {
        let count = staying.len();
        for (one, other) in &pairs {
            if staying.contains_key(&one.spec.name) {
                staying.insert(&other.spec.name, other);
            }
        }
        if staying.len() == count {
            return staying;
        }
    }
}

/// Finds a chosen unit that needs one of the machine's units which is not chosen. Its start would
/// fail, and a unit that has failed is not started again when the cluster returns.
fn find_incomplete<'a>(desired: &DesiredUnits, chosen: &Units<'a>) -> Option<&'a UnitName> {
    let is_left_out =
        |name: &UnitName| desired.wanted.contains_key(name) && !chosen.contains_key(name);
    let lacks_something = |spec: &UnitSpec| {
        spec.machine_of().iter().chain(&spec.requires()).chain(&spec.triggers()).any(is_left_out)
    };
    chosen.iter().find(|(_, unit)| lacks_something(&unit.spec)).map(|(name, _)| *name)
}

/// Only the cluster knows whether a oneshot's work has been done. So it is installed and not started,
/// unless another unit requires it and so runs it at every boot.
fn without_one_time_work(unit: &Unit, chosen: &Units) -> Unit {
    let requires_it = |other: &&Unit| names::refers_to(&other.spec.requires(), &unit.spec.name);
    let is_one_time_work = unit.spec.runs_once()
        && unit.intent.state == DesiredState::Launched
        && !chosen.values().any(requires_it);
    let intent =
        if is_one_time_work || unit.spec.is_job() { unit.intent.superseded() } else { unit.intent };
    Unit { spec: unit.spec.clone(), intent }
}
