//! The leader's writes in words, for the log and for the history.

use fleet_model::stack::{Stack, StackWrite};
use fleet_model::{Event, Location, OperationId, OperationUpdate, UnitUpdate, WaitReason};

use crate::Records;
use crate::metrics::METRICS;

fn told(text: String) -> Event {
    tracing::info!("{text}");
    Event::new(text)
}

pub(crate) fn advance(id: OperationId, advance: &OperationUpdate) -> Event {
    told(format!("operation {id}: {advance}"))
}

/// A unit that stays where it is makes no event.
pub(crate) fn update(
    seen: &Records,
    UnitUpdate { name, placement, .. }: &UnitUpdate,
) -> Option<Event> {
    let Some(placement) =
        placement.as_ref().filter(|it| it.site != Location::Nowhere(WaitReason::Unloaded))
    else {
        tracing::info!(unit = %name, "{name} no longer needs a machine");
        return None;
    };
    let (before, reason) = (seen.placement(name), &placement.reason);
    let from = before.and_then(|before| before.machine());
    let Some(machine) = placement.machine() else {
        tracing::info!(unit = %name, "{name} is waiting: {reason}");
        METRICS.reconcile_failures.of("schedule").inc();
        return (before.map(|before| &before.site) != Some(&placement.site))
            .then(|| Event::new(format!("unplaced: {reason}")).of(name).on(from));
    };
    tracing::info!(unit = %name, %machine, "{name} is on {machine}: {reason}");
    let text = match from {
        None => format!("placed: {reason}"),
        Some(from) if from == machine => return None,
        Some(from) if seen.is_alive(from) => format!("moved from {}: {reason}", from.short()),
        Some(from) => format!("moved from {}, which is gone: {reason}", from.short()),
    };
    Some(Event::new(text).of(name).on(machine))
}

pub(crate) fn rollout(seen: &Records, StackWrite { name, stack, .. }: &StackWrite) -> Vec<Event> {
    let Some(Stack { rollout, trouble, .. }) = stack else {
        return vec![told(format!("stack {name} is deleted"))];
    };
    let Some((_, before)) = seen.stacks().find(|(other, _)| *other == name) else {
        return Vec::new();
    };
    let (about, mut events) = (format!("{name}, revision {}", rollout.revision), Vec::new());
    for (slot, flight) in
        rollout.in_flight.iter().filter(|(slot, _)| !before.rollout.in_flight.contains_key(slot))
    {
        tracing::info!(unit = %slot.unit, "{about}: {slot} is in flight ({:?})", flight.phase);
        events.push(
            Event::new(format!("{about}: in flight")).of(&slot.unit).on(slot.machine.as_ref()),
        );
    }
    for problem in rollout
        .problems
        .iter()
        .skip(before.rollout.problems.len())
        .chain(trouble.iter().filter(|_| *trouble != before.trouble))
    {
        tracing::warn!("{about}: {problem}");
        events.push(Event::new(format!("{about}: {problem}")));
    }
    if (rollout.revision, rollout.status()) != (before.rollout.revision, before.rollout.status()) {
        events.push(told(format!("{about}: {}", rollout.status())));
    }
    events
}
