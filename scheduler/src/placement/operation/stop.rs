//! When an operation stops a group: in order to move it, or because it cannot move.

use fleet_model::{Request, UnitSpec};

use crate::placement::state::PlanState;

/// Whether the group's old copy must stop before its new one starts.
pub(super) fn stops_first(group: &[&UnitSpec]) -> bool {
    !group.iter().all(|unit| unit.may_overlap())
}

/// Whether the request would rather stop the group than leave it running where it is.
///
/// A drain stops a group that has data on the machine, unless `OnMachineLoss=wait` asks to keep it
/// up. With `--force` it stops any group.
pub(in crate::placement) fn stops_if_it_cannot_move(
    state: &PlanState,
    request: &Request,
    group: &[&UnitSpec],
) -> bool {
    let Request::Drain { force, .. } = request else { return false };
    let has_data = group.iter().any(|unit| state.cluster.has_data(unit));
    let stays_up = group.iter().any(|unit| unit.waits_for_its_machine());
    *force || (has_data && !stays_up)
}

/// Takes the group off its machine, to wait like one whose machine was lost. Returns false, and does
/// nothing, if a member is frozen.
pub(in crate::placement) fn try_evict<'a>(
    state: &mut PlanState<'a>,
    group: &[&'a UnitSpec],
) -> bool {
    if group.iter().any(|unit| state.frozen.contains(&unit.name)) {
        return false;
    }
    state.unplace(group);
    state.evicted.extend(group.iter().map(|unit| &unit.name));
    true
}
