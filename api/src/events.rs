//! The event history: recording what callers do, and sending it to clients.

use std::collections::BTreeSet;

use fleet_model::stack::StackName;
use fleet_model::{Event, MachineId, UnitName, is_done_by};
use fleet_proto::{parse_optional, v1 as pb};
use fleet_registry::{Audit, EventPage, EventWatch, Scope};
use futures_util::{Stream, StreamExt, stream};

use crate::access::Caller;
use crate::error::ApiError;
use crate::service::Service;

/// Describes what the current caller is about to change. The registry stores it with the change.
pub(crate) fn audit(events: impl IntoIterator<Item = Event>) -> Audit {
    Audit { actor: Caller::current().name, events: events.into_iter().collect() }
}

/// Repeats in the daemon's log a change that has been stored, as that outlasts the event history.
pub(crate) fn log(audit: Audit) {
    for event in fleet_registry::bounded(audit.events) {
        log_event(&audit.actor, &event);
    }
}

impl Service {
    /// Records something that the current caller has done, and that was no transaction.
    pub(crate) async fn record_afterwards(&self, event: Event) {
        let audit = audit([event]);
        self.registry.record(&audit.actor, audit.events.clone()).await;
        log(audit);
    }

    /// Sends the latest events, and then, if the request asks to follow, each new batch.
    ///
    /// Events are not among the records that `cache.rs` serves, so they come from the registry.
    pub(crate) async fn events(
        &self,
        request: pb::EventsRequest,
    ) -> Result<impl Stream<Item = Result<pb::EventsResponse, ApiError>> + use<>, ApiError> {
        let registry = self.joined_registry().await?;
        let filter =
            EventFilter { stack_units: self.units_of_stack(&request.stack).await?, request };
        let mut past = filter.apply(registry.events_after(filter.request.after).await?);
        let too_old = past.events.len().saturating_sub(filter.request.latest as usize);
        past.events.drain(..too_old);

        let mut follower = None;
        if filter.request.follow {
            let watch = registry.watch_events(past.position).await?;
            follower = Some(EventFollower { watch, filter });
        }
        let later = stream::try_unfold(follower, |follower| async move {
            let Some(mut follower) = follower else { return Ok(None) };
            let page = follower.watch.next().await?;
            Ok(Some((follower.filter.apply(page), Some(follower))))
        });
        Ok(stream::iter([Ok(past)]).chain(later))
    }

    async fn units_of_stack(&self, stack: &str) -> Result<BTreeSet<String>, ApiError> {
        let Some(stack): Option<StackName> = parse_optional(stack)? else {
            return Ok(BTreeSet::new());
        };
        let records = self.view(&Scope::UnitNames).await?;
        let owned =
            records.unit_names().filter(|name| records.ownership(name).stack_of(name) == stack);
        Ok(owned.map(ToString::to_string).collect())
    }
}

/// The state of one client's stream.
struct EventFollower {
    watch: EventWatch,
    filter: EventFilter,
}

fn log_event(actor: &str, event: &Event) {
    let unit = event.unit.as_ref().map(UnitName::as_str);
    let machine = event.machine.as_ref().map(MachineId::as_str);
    let subject = unit.or(machine).map(|subject| format!("{subject} ")).unwrap_or_default();
    tracing::info!(actor, unit, machine, "{actor}: {subject}{}", event.text);
}

struct EventFilter {
    request: pb::EventsRequest,
    /// The units of the request's stack, as they were when it came.
    stack_units: BTreeSet<String>,
}

impl EventFilter {
    fn apply(&self, page: EventPage) -> pb::EventsResponse {
        let (mut events, position) = page;
        events.retain(|event| self.passes(event));
        pb::EventsResponse { events, position }
    }

    fn passes(&self, event: &pb::Event) -> bool {
        let request = &self.request;
        let template = || event.unit.parse::<UnitName>().ok()?.template();
        let matches_unit = request.unit.is_empty()
            || request.unit == event.unit
            || template().is_some_and(|template| template.as_str() == request.unit);
        let matches_stack = request.stack.is_empty()
            || request.stack == event.stack
            || self.stack_units.contains(&event.unit);
        let matches_user = request.user.is_empty() || is_done_by(&event.actor, &request.user);
        matches_unit && matches_stack && matches_user && event.machine.starts_with(&request.machine)
    }
}
