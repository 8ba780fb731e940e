//! The leader's writes in words. Each function logs a write that has been stored, and gives the
//! events that the history should get for it.

use fleet_model::stack::{Secret, Stack, StackWrite};
use fleet_model::{
    Event, Location, OperationId, OperationUpdate, SecretName, UnitUpdate, WaitReason,
};

use crate::kinds::secret::SecretRecord;
use crate::kinds::stack::StackRecord;
use crate::metrics::METRICS;
use crate::records::Records;

fn logged(text: String) -> Event {
    tracing::info!("{text}");
    Event::new(text)
}

pub(super) fn operation_update(id: OperationId, update: &OperationUpdate) -> Event {
    logged(format!("operation {id}: {update}"))
}

/// A unit that stays where it is makes no event.
pub(super) fn unit_update(seen: &Records, update: &UnitUpdate) -> Option<Event> {
    let name = &update.name;
    let unloaded = Location::Nowhere(WaitReason::Unloaded);
    let Some(placement) =
        update.placement.as_ref().filter(|placement| placement.location != unloaded)
    else {
        tracing::info!(unit = %name, "{name} no longer needs a machine");
        return None;
    };
    let reason = &placement.reason;
    let before = seen.placement(name);
    let from = before.and_then(|before| before.machine());

    let Some(machine) = placement.machine() else {
        tracing::info!(unit = %name, "{name} is waiting: {reason}");
        METRICS.reconcile_failures.of("schedule").inc();
        let is_news = before.is_none_or(|before| before.location != placement.location);
        return is_news.then(|| Event::new(format!("unplaced: {reason}")).of(name).on(from));
    };
    if from == Some(machine) {
        tracing::debug!(unit = %name, %machine, "{name} stays on {machine}");
        return None;
    }
    tracing::info!(unit = %name, %machine, "{name} is on {machine}: {reason}");
    let text = match from {
        None => format!("placed: {reason}"),
        Some(from) if seen.is_alive(from) => format!("moved from {}: {reason}", from.short()),
        Some(from) => format!("moved from {}, which is gone: {reason}", from.short()),
    };
    Some(Event::new(text).of(name).on(machine))
}

pub(super) fn stack_write(seen: &Records, write: &StackWrite) -> Vec<Event> {
    stack_events(seen, write).into_iter().map(|event| event.in_stack(&write.name)).collect()
}

fn stack_events(seen: &Records, write: &StackWrite) -> Vec<Event> {
    let name = &write.name;
    let Some(Stack { rollout, follow_error, .. }) = &write.stack else {
        return vec![logged(format!("stack {name} is deleted"))];
    };
    let Some(before) = seen.table::<StackRecord>().get(name) else { return Vec::new() };
    let subject = format!("{name}, revision {}", rollout.revision);
    let mut events = Vec::new();

    for (instance, update) in &rollout.in_flight {
        if !before.rollout.in_flight.contains_key(instance) {
            tracing::info!(unit = %instance.unit, "{subject}: {instance} is in flight ({:?})", update.phase);
            let event = Event::new(format!("{subject}: in flight"));
            events.push(event.of(&instance.unit).on(instance.machine.as_ref()));
        }
    }
    let new_problems = rollout.problems.iter().skip(before.rollout.problems.len());
    let new_follow_error = follow_error.iter().filter(|_| *follow_error != before.follow_error);
    for problem in new_problems.chain(new_follow_error) {
        tracing::warn!("{subject}: {problem}");
        events.push(Event::new(format!("{subject}: {problem}")));
    }
    if rollout.revision != before.rollout.revision || rollout.status() != before.rollout.status() {
        events.push(logged(format!("{subject}: {}", rollout.status())));
    }
    events
}

pub(super) fn secret_write(seen: &Records, name: &SecretName, secret: &Secret) -> Vec<Event> {
    let Some(before) = seen.table::<SecretRecord>().get(name) else { return Vec::new() };
    let mut lines: Vec<_> = secret.problems.iter().skip(before.problems.len()).cloned().collect();
    match &secret.change {
        Some(change) => {
            lines.extend(change.rollout.iter().map(|it| format!("began to roll {}", it.stack)))
        }
        None if secret.in_force != before.in_force => {
            lines.push("the new value is in force".into())
        }
        None => lines.push("the new value is not in force".into()),
    }
    lines.into_iter().map(|line| logged(format!("secret {name}: {line}"))).collect()
}
