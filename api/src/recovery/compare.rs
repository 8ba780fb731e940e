//! Compares a backup with the live cluster, to tell what restoring it would disturb.

use std::collections::{BTreeMap, BTreeSet};

use fleet_link::ClusterId;
use fleet_model::{Admission, Cluster, Machine, MachineId, SecretName, UnitName, UnitStatus};
use fleet_registry::Records;

use super::rewind::rewound_machines;

/// Whether the live cluster has anything that a restore of the cluster `saved_id` must not replace.
pub(super) fn is_in_use(live: &Records, saved_id: &ClusterId) -> bool {
    let is_empty = live.unit_names().next().is_none() && declared_stacks(live) == 0;
    !is_empty && !is_abandoned(live, saved_id)
}

/// A secret that a restore of the cluster `saved_id` must not replace. Its value may exist nowhere else.
pub(super) fn secret_in_the_way<'a>(
    live: &'a Records,
    saved_id: &ClusterId,
) -> Option<&'a SecretName> {
    let (name, _) = live.secrets().next()?;
    (!is_abandoned(live, saved_id)).then_some(name)
}

/// What a restore has left unfinished, or what machines have found rewound, is in nobody's use.
fn is_abandoned(live: &Records, saved_id: &ClusterId) -> bool {
    let is_rewound = live.cluster_id() == Some(saved_id) && rewound_machines(live).next().is_some();
    is_rewound || live.is_being_restored()
}

/// How many stacks come from stack files. The rollout history of a template or a lone unit is stored
/// as a stack too, but no command deletes that, and it means nothing once the units have gone.
pub(super) fn declared_stacks(live: &Records) -> usize {
    live.stacks().filter(|(name, _)| name.is_declared()).count()
}

/// A line for each unit that a live machine has, and would not leave as it is under the backup.
pub(super) fn disturbed_units(
    live: &Records,
    saved_records: &Records,
    saved: &Cluster,
) -> Vec<String> {
    let mut assignments_by_machine = BTreeMap::<_, Vec<_>>::new();
    for (id, assignment) in saved.assignments.values().flatten() {
        assignments_by_machine.entry(id).or_default().push(&**assignment);
    }
    let mut statuses_by_machine = BTreeMap::<_, Vec<_>>::new();
    for (name, id, status) in live.statuses() {
        statuses_by_machine.entry(id).or_default().push((name, status));
    }

    let mut lines = Vec::new();
    for (id, statuses) in statuses_by_machine {
        let Some(presence) = live.presence(id) else { continue };
        let machine = Machine::new(id.clone(), presence, saved_records.settings(id));
        let assignments = assignments_by_machine.remove(id).unwrap_or_default();
        let admission = saved.admission(&machine, assignments);
        for (name, status) in statuses {
            if let Some(effect) = effect_on_unit(saved_records, &admission, name, status) {
                lines.push(format!("{name} on {} {effect}", id.short()));
            }
        }
    }
    lines
}

/// What would happen to a unit that a machine reports, if anything would. `admission` is what that
/// machine would run under the backup.
fn effect_on_unit(
    saved_records: &Records,
    admission: &Admission,
    name: &UnitName,
    status: &UnitStatus,
) -> Option<String> {
    let (running_version, _) = status.installed.as_ref()?;
    let is_stateful =
        || matches!(saved_records.unit(name), Ok(Some(unit)) if unit.spec.is_stateful());
    let effect = match admission.get(name) {
        None if is_stateful() => {
            "would be stopped, and would next start without the data that it has there".into()
        }
        None => "would be stopped, as the backup does not have it there".into(),
        Some((_, Err(obstacle))) => format!("would be stopped: {obstacle}"),
        Some((unit, _)) if unit.spec.version() != *running_version => {
            "would go back to an older file".into()
        }
        Some((unit, _)) if unit.intent.request != status.request => {
            "has had a command since, and may be stopped or restarted".into()
        }
        Some(_) => return None,
    };
    Some(effect)
}

/// The machines that the backup gives units, and that report none.
pub(super) fn silent_machines<'a>(live: &Records, saved: &'a Cluster) -> Vec<&'a MachineId> {
    let assigned: BTreeSet<_> =
        saved.assignments.values().flat_map(|copies| copies.keys()).collect();
    let reporting: BTreeSet<_> = live.statuses().map(|(_, id, _)| id).collect();
    assigned.into_iter().filter(|id| !reporting.contains(id)).collect()
}

/// The silent machines whose silence does not mean that they have no units.
pub(super) fn unheard_machines<'a>(live: &Records, saved: &'a Cluster) -> Vec<&'a MachineId> {
    let requires_accounts = live.controls().next().is_some();
    // A machine may be alive and yet unable to report, if it registered before etcd asked for
    // accounts.
    let is_locked_out = |id| requires_accounts && matches!(live.enrolment(id), Ok(None));
    let mut machines = silent_machines(live, saved);
    machines.retain(|id| !live.is_alive(id) || is_locked_out(id));
    machines
}
