//! Soft constraints: machines that a unit may run on, but had better not.
//!
//! A unit is *unwelcome* on a machine whose agent has refused it, and on one where another unit has
//! `Replaces=` for it. Such a machine is still better than none.

use fleet_model::{Refusal, RefusalKind, UnitSpec};

use super::host::Host;
use super::state::PlanState;

/// Why the unit is unwelcome on the machine, if it is.
pub(super) fn why_unwelcome(state: &PlanState, host: &Host, unit: &UnitSpec) -> Option<String> {
    let machine = host.id();
    if let Some(refusal) = state.refusals(&unit.name).get(machine) {
        let Refusal { kind, detail } = refusal;
        return Some(match kind {
            RefusalKind::KeepsFailing => {
                format!("it kept failing on {}: {detail}", machine.short())
            }
            _ => format!("{} refused it: {detail}", machine.short()),
        });
    }
    let replacer = host.regular.units().find(|other| other.replaces(unit))?;
    Some(format!("{} replaced it on {}", replacer.name, machine.short()))
}

/// Whether no member of the group is unwelcome on the machine.
pub(super) fn is_welcome(state: &PlanState, host: &Host, group: &[&UnitSpec]) -> bool {
    group.iter().all(|unit| why_unwelcome(state, host, unit).is_none())
}

/// Whether the group's arrival would set off no other move, of its own members or of others.
///
/// Moves that the planner chooses to make must pass this test, or they could go round for ever.
pub(super) fn causes_no_further_move(state: &PlanState, host: &Host, group: &[&UnitSpec]) -> bool {
    let present = &host.regular;
    let replaces_any =
        |unit: &UnitSpec| unit.has_replaces() && present.units().any(|other| unit.replaces(other));
    group.iter().all(|unit| {
        why_unwelcome(state, host, unit).is_none()
            && !present.contains(&unit.name)
            && !replaces_any(unit)
    })
}
