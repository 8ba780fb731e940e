//! The second stage of a plan: placing the units that have no machine.

use fleet_model::{MachineId, UnitSpec};

use super::equivalence::Equivalence;
use super::group::Group;
use super::headroom;
use super::queue::{
    complete_groups, has_displaced_member, pending_groups, priority_of, sort_hardest_first,
    was_displaced,
};
use super::ranking::{Ranking, shape_of};
use super::select::{place_group, place_group_with};
use super::state::PlanState;

/// Places every pending group that fits somewhere, and returns whether there was any.
pub(super) fn place_pending_units(state: &mut PlanState) -> bool {
    let mut groups = pending_groups(state);
    sort_hardest_first(state, &mut groups);
    // At one priority, what was running gets the room before what is new. This sort is stable, so
    // each part stays hardest first.
    groups.sort_by_cached_key(|group| (priority_of(group), !has_displaced_member(state, group)));
    let (limited, unlimited): (Vec<_>, Vec<_>) =
        groups.into_iter().partition(|group| headroom::applies_to(state, group));

    let equivalence = Equivalence::default();
    let mut placed_any = false;
    for batch in unlimited.chunk_by(|one, next| shape_of(one) == shape_of(next)) {
        placed_any |= place_batch(state, batch, &equivalence);
    }
    placed_any |= headroom::place_keeping_headroom(state, &limited);
    placed_any
}

/// Places groups of one shape, and returns whether any found a machine.
fn place_batch<'a>(
    state: &mut PlanState<'a>,
    groups: &[Group<'a>],
    equivalence: &Equivalence<'a>,
) -> bool {
    let mut ranking = Ranking::new(state, groups);
    let mut placed_any = false;
    let mut last_rejected: &[&UnitSpec] = &[];
    for group in groups {
        if equivalence.holds(state, last_rejected, group) {
            continue;
        }
        let machines = match place_group_with(state, group, &[], ranking.as_mut()) {
            Some(machine) => vec![machine],
            None => {
                last_rejected = group;
                place_displaced_members(state, group)
            }
        };
        for machine in machines {
            placed_any = true;
            if let Some(ranking) = &mut ranking {
                ranking.invalidate(machine);
            }
        }
    }
    placed_any
}

/// Places the displaced members of a group that fits nowhere as a whole, and returns their machines.
///
/// Suppose that a follower was already waiting, because it fits nowhere, and then its target's
/// machine is lost. The two now form one pending group. The follower must not keep down the unit that
/// was running.
fn place_displaced_members<'a>(
    state: &mut PlanState<'a>,
    group: &[&'a UnitSpec],
) -> Vec<&'a MachineId> {
    let displaced = group.iter().copied().filter(|unit| was_displaced(state, unit)).collect();
    let mut machines = Vec::new();
    for part in complete_groups(state, displaced) {
        // The whole group has been tried already.
        if part.len() < group.len()
            && let Some(machine) = place_group(state, &part)
        {
            machines.push(machine);
        }
    }
    machines
}
