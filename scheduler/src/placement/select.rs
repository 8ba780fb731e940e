//! Selecting the machine for one group, and saying why that one was chosen.

use fleet_model::{MachineId, UnitSpec};

use super::feasibility::check_placement;
use super::group::{Group, total_resources};
use super::host::Host;
use super::preference::is_welcome;
use super::queue::placed_target;
use super::ranking::{Ranking, shape_of};
use super::score::best_host;
use super::state::PlanState;

/// Places the group on the best feasible machine, if there is any, and returns that machine.
pub(super) fn place_group<'a>(
    state: &mut PlanState<'a>,
    group: &[&'a UnitSpec],
) -> Option<&'a MachineId> {
    place_group_with(state, group, &[], None)
}

/// Places one group after another, and returns those that fit nowhere.
pub(super) fn place_in_order<'a>(
    state: &mut PlanState<'a>,
    groups: &[Group<'a>],
) -> Vec<Group<'a>> {
    let mut unplaced = Vec::new();
    for batch in groups.chunk_by(|one, next| shape_of(one) == shape_of(next)) {
        let mut ranking = Ranking::new(state, batch);
        for group in batch {
            match (place_group_with(state, group, &[], ranking.as_mut()), &mut ranking) {
                (Some(machine), Some(ranking)) => ranking.invalidate(machine),
                (Some(_), None) => {}
                (None, _) => unplaced.push(group.clone()),
            }
        }
    }
    unplaced
}

/// Like [`place_group`], but it passes over the `excluded` machines, and can use a ranking.
pub(super) fn place_group_with<'a>(
    state: &mut PlanState<'a>,
    group: &[&'a UnitSpec],
    excluded: &[&MachineId],
    ranking: Option<&mut Ranking<'a>>,
) -> Option<&'a MachineId> {
    let is_feasible = |host: &Host<'a>| {
        !excluded.contains(&host.id()) && check_placement(state, host, group).is_ok()
    };
    let (machine, reason) = match placed_target(state, group) {
        Some(target) => {
            let host = state.hosts.get(state.placed_on(target)?)?;
            if !is_feasible(host) {
                return None;
            }
            (host.id(), format!("MachineOf follows {target}"))
        }
        None => {
            let ranked =
                ranking.and_then(|ranking| select_by_ranking(state, group, ranking, is_feasible));
            let host = ranked.or_else(|| select_host(state, group, is_feasible))?;
            (host.id(), reason_for_choice(state, host, group))
        }
    };
    state.move_to(machine, group, &reason);
    Some(machine)
}

/// The fast path for [`select_host`]. A ranking knows only scores, so this gives up whenever
/// something else could decide: an assignment that a member still has, or being unwelcome.
fn select_by_ranking<'s, 'a>(
    state: &'s PlanState<'a>,
    group: &[&'a UnitSpec],
    ranking: &mut Ranking<'a>,
    is_feasible: impl Fn(&Host<'a>) -> bool,
) -> Option<&'s Host<'a>> {
    if assigned_hosts(state, group).next().is_some() {
        return None;
    }
    let host = ranking.best_host(state, group, is_feasible)?;
    is_welcome(state, host, group).then_some(host)
}

/// The best feasible machine for a group that is not placed. One where the group is unwelcome is
/// chosen only if there is no other.
pub(super) fn select_host<'s, 'a>(
    state: &'s PlanState<'a>,
    group: &[&'a UnitSpec],
    is_feasible: impl Fn(&Host<'a>) -> bool,
) -> Option<&'s Host<'a>> {
    // Being unwelcome is rare, so at first only the winner is tested for it.
    let best = assigned_or_best_host(state, group, &is_feasible)?;
    if is_welcome(state, best, group) {
        return Some(best);
    }
    let is_feasible_and_welcome =
        |host: &Host<'a>| is_feasible(host) && is_welcome(state, host, group);
    assigned_or_best_host(state, group, &is_feasible_and_welcome).or(Some(best))
}

/// Staying restarts nothing, so a machine that a member is still assigned to beats any score.
fn assigned_or_best_host<'s, 'a>(
    state: &'s PlanState<'a>,
    group: &[&'a UnitSpec],
    accepts: &dyn Fn(&Host<'a>) -> bool,
) -> Option<&'s Host<'a>> {
    if let Some(host) = assigned_hosts(state, group).find(|host| accepts(host)) {
        return Some(host);
    }
    best_host(state, group, None, accepts).map(|best| best.host)
}

/// The live machines that members of the group are assigned to.
fn assigned_hosts<'s, 'a>(
    state: &'s PlanState<'a>,
    group: &[&'a UnitSpec],
) -> impl Iterator<Item = &'s Host<'a>> {
    let machines = group.iter().flat_map(|unit| state.assigned_machines(&unit.name));
    machines.filter_map(|machine| state.hosts.get(machine))
}

/// The reason to store for a group that is about to be placed on the machine.
fn reason_for_choice(state: &PlanState, host: &Host, group: &[&UnitSpec]) -> String {
    let pinned_to = group.iter().find_map(|unit| unit.placement.machine_id.as_ref());
    let mut reason = match pinned_to {
        Some(id) => format!("MachineID={id} names it"),
        None => reason_from_score(state, host, group),
    };
    if group.len() > 1 {
        reason += &format!(", for a MachineOf group of {}", group.len());
    }
    reason
}

fn reason_from_score(state: &PlanState, host: &Host, group: &[&UnitSpec]) -> String {
    let resources = total_resources(group);
    let names: Vec<_> = resources.iter().map(|(resource, _)| resource.to_string()).collect();
    let mut reason = if names.is_empty() {
        format!("it was the least loaded machine that fit (units: {})", host.unit_count())
    } else {
        format!("it best evened out the use of {}", names.join(" and "))
    };
    if let Some(instance) = group.iter().find(|unit| state.spread.has_siblings(unit)) {
        reason += ", among those with the fewest instances of its template";
        for key in &instance.placement.spread {
            reason += &format!(" in their {key}");
        }
    }
    reason
}
