//! Desired and observed state in, each unit's next step out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use fleet_model::{DesiredState, MachineId, Nonce, Resources, Unit, UnitName, UnitSpec};

use crate::desired::Desired;
use crate::local::{Installed, LINGER, Local, Start};
use crate::manager::JobKind;

/// In the order in which they are taken: every step of one kind comes before any of the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
    Stop,
    Remove,
    Install,
    /// Note the request as served, with nothing for systemd to do.
    Acknowledge,
    Start,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Take(Step),
    FinishStopping,
    AwaitRival(UnitName),
    AwaitCompanion(UnitName),
    /// The machine that has the fenced unit, if that is the obstacle.
    AwaitFence(Option<MachineId>),
}

/// A unit that is as it should be, or as near as it can get, has no entry.
pub(crate) type Agenda = BTreeMap<UnitName, Next>;

pub(crate) fn diff(desired: &Desired, local: &Local, now: Instant) -> Agenda {
    let lingering: BTreeSet<_> = (local.installed.values())
        .filter_map(|unit| unit.stopped_at.filter(|at| unit.is_stopping() && now < *at + LINGER))
        .collect();
    let tripped = stopped_by_the_fence(local);
    let mut agenda = Agenda::new();
    let mut leaving = Vec::new();
    for (name, unit) in &local.installed {
        let wanted = desired.wanted.get(name).filter(|w| w.spec.version() == unit.spec.version());
        let wanted =
            wanted.filter(|_| !(unit.spec.is_fenced() && local.fences.denied.contains_key(name)));
        if wanted.is_none() {
            leaving.push(&*unit.spec);
        }
        let next = match wanted {
            _ if desired.leaves_alone(name) => None,
            Some(wanted) => converge(wanted, unit, tripped.contains(name), desired, local),
            None => Some(retire(unit, &lingering)),
        };
        agenda.extend(next.map(|next| (name.clone(), next)));
    }
    let everyone = desired.wanted.values().map(|unit| &*unit.spec).chain(leaving.iter().copied());
    let reserved: Resources = everyone.map(|unit| &unit.placement.resources).sum();
    // A unit's room is free only once it has stopped.
    let holds_room_of = |other: &UnitSpec, unit: &UnitSpec| {
        unit.placement.resources.iter().any(|(resource, _)| {
            reserved.get(resource) > desired.resources.get(resource)
                && other.placement.resources.get(resource) > 0
        })
    };
    for (name, wanted) in &desired.wanted {
        if !local.installed.contains_key(name) && !desired.leaves_alone(name) {
            let rival = leaving.iter().find(|other| {
                other.conflicts_with(&wanted.spec) || holds_room_of(other, &wanted.spec)
            });
            let next =
                rival.map_or(Next::Take(Step::Install), |r| Next::AwaitRival(r.name.clone()));
            agenda.insert(name.clone(), next);
        }
    }
    for (name, next) in &mut agenda {
        let fenced = desired.wanted.get(name).is_some_and(|unit| unit.spec.is_fenced());
        if fenced
            && matches!(next, Next::Take(Step::Install | Step::Start))
            && !local.fences.allows(name)
        {
            *next = Next::AwaitFence(local.fences.denied.get(name).cloned().flatten());
        }
    }
    agenda.retain(|name, _| local.setback(name, desired.request(name)).is_none_or(|s| s.retry));
    hold_back_starts(&mut agenda, desired, local);
    agenda
}

/// A file goes, or changes, only when the unit has stopped under it.
fn retire(unit: &Installed, lingering: &BTreeSet<Instant>) -> Next {
    if unit.has_job(JobKind::Stop) {
        Next::FinishStopping
    } else if !unit.seen.is_down() {
        Next::Take(Step::Stop)
    } else if unit.stopped_at.is_some_and(|batch| lingering.contains(&batch)) {
        Next::FinishStopping
    } else {
        Next::Take(Step::Remove)
    }
}

/// Fenced units and their dependents, where the fence has tripped since they were started.
fn stopped_by_the_fence(local: &Local) -> BTreeSet<UnitName> {
    let behind = local.installed.iter().filter(|(_, unit)| unit.memory.trips < local.fences.trips);
    if local.fences.in_use.is_empty() || behind.clone().next().is_none() {
        return BTreeSet::new();
    }
    let edges = local.installed.iter().flat_map(|(name, unit)| {
        unit.spec.stops_with().into_iter().map(|other| (other, name.clone()))
    });
    let bound = reach(local.fences.in_use.iter(), edges.collect());
    behind.map(|(name, _)| name).filter(|name| bound.contains_key(name)).cloned().collect()
}

fn converge(
    wanted: &Unit,
    unit: &Installed,
    tripped: bool,
    desired: &Desired,
    local: &Local,
) -> Option<Next> {
    let Installed { memory, seen, spec, .. } = unit;
    if memory.run.is_some_and(|run| run != wanted.intent.run) {
        return Some(Next::Take(Step::Stop));
    }
    let asked_anew = memory.request != wanted.intent.request;
    let served_by_fleet = memory.run.is_none() && wanted.intent.request == Nonce::IMPORTED;
    if wanted.intent.state != DesiredState::Launched || served_by_fleet {
        return asked_anew.then_some(Next::Take(Step::Acknowledge));
    }
    let due = tripped
        || match &memory.start {
            Start::NotYet => true,
            Start::StoppedWith(other, run) => asked_anew || is_back(other, *run, desired, local),
            Start::Made | Start::Failed(_) => asked_anew,
        };
    let has_run_here = memory.start == Start::Made && spec.runs_to_completion();
    let done = (has_run_here || desired.stays_finished(wanted)) && !seen.is_failed();
    let step = if seen.is_active() || done { Step::Acknowledge } else { Step::Start };
    due.then_some(if unit.is_stopping() { Next::FinishStopping } else { Next::Take(step) })
}

/// A unit that is only loaded is back once its new file is, unless a command has stopped it.
fn is_back(name: &UnitName, run: Option<Nonce>, desired: &Desired, local: &Local) -> bool {
    let (Some(wanted), Some(unit)) = (desired.wanted.get(name), local.installed.get(name)) else {
        return false;
    };
    let only_replaced =
        wanted.intent.state == DesiredState::Loaded && run == Some(wanted.intent.run);
    // A service that made way for its socket is better off without the socket than down.
    let socket_has_failed =
        name.unit_type() == "socket" && matches!(unit.memory.start, Start::Failed(_));
    (unit.memory.start == Start::Made || only_replaced || socket_has_failed)
        && unit.spec.version() == wanted.spec.version()
        && !unit.is_stopping()
}

/// A start waits for every file of its group. It also waits for the units that it would pull
/// in, as systemd would otherwise cancel their stop and run them under their old definition.
fn hold_back_starts(agenda: &mut Agenda, desired: &Desired, local: &Local) {
    let in_flux: BTreeSet<_> = (agenda.iter())
        .filter(|(_, next)| !matches!(next, Next::Take(Step::Start | Step::Acknowledge)))
        .map(|(name, _)| name.clone())
        .collect();
    if in_flux.is_empty() || !agenda.values().any(|next| *next == Next::Take(Step::Start)) {
        return;
    }
    let lacks_file = |name: &&UnitName| {
        let on_disk = local.installed.get(name).map(|unit| unit.spec.version());
        desired.wanted.get(name).is_some_and(|wanted| Some(wanted.spec.version()) != on_disk)
    };
    let (mut pulls, mut group) = (Vec::new(), Vec::new());
    for Unit { spec, .. } in desired.wanted.values() {
        pulls.extend(spec.pulls_in().into_iter().map(|other| (other, spec.name.clone())));
        group.extend(group_ties(spec, desired));
    }
    let held = reach(in_flux.iter().filter(lacks_file), group);
    for (name, cause) in held.into_iter().chain(reach(in_flux.iter(), pulls)) {
        if let Some(next @ Next::Take(Step::Start)) = agenda.get_mut(&name) {
            *next = Next::AwaitCompanion(cause);
        }
    }
}

/// Pairs of a unit and one that waits for its file. A global waits for none of its followers.
fn group_ties(spec: &UnitSpec, desired: &Desired) -> Vec<(UnitName, UnitName)> {
    let mut ties = Vec::new();
    for target in &spec.placement.machine_of {
        ties.push((target.clone(), spec.name.clone()));
        if desired.wanted.get(target).is_some_and(|unit| !unit.spec.placement.global) {
            ties.push((spec.name.clone(), target.clone()));
        }
    }
    ties
}

/// Every name that the edges lead to from a source, with that source.
fn reach<'a>(
    sources: impl Iterator<Item = &'a UnitName>,
    edges: Vec<(UnitName, UnitName)>,
) -> BTreeMap<UnitName, UnitName> {
    let mut onward = BTreeMap::<_, Vec<_>>::new();
    edges.into_iter().for_each(|(from, to)| onward.entry(from).or_default().push(to));
    let mut reached = BTreeMap::new();
    for source in sources {
        let mut pending = vec![source.clone()];
        while let Some(name) = pending.pop() {
            pending.extend(onward.remove(&name).unwrap_or_default());
            reached.entry(name).or_insert_with(|| source.clone());
        }
    }
    reached
}
