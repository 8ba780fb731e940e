//! The event history: recording what callers do, and sending it to clients.

use fleet_model::{Event, MachineId, UnitName};
use fleet_proto::v1 as pb;
use fleet_registry::{EventPage, EventWatch};
use futures_util::{Stream, StreamExt, stream};

use crate::access::Caller;
use crate::error::ApiError;
use crate::service::Service;

impl Service {
    /// Records one thing that the current caller has just done.
    pub(crate) async fn record_event(&self, event: Event) {
        self.record_events(vec![event]).await;
    }

    /// Records what the current caller has just done, in the daemon's log and in the registry.
    pub(crate) async fn record_events(&self, events: Vec<Event>) {
        let actor = Caller::current().name;
        let events = fleet_registry::bounded(events);
        for event in &events {
            log_event(&actor, event);
        }
        self.registry.record(&actor, events).await;
    }

    /// Sends the latest events, and then, if the request asks to follow, each new batch.
    ///
    /// Events are not among the records that `cache.rs` serves, so they come from the registry.
    pub(crate) async fn events(
        &self,
        request: pb::EventsRequest,
    ) -> Result<impl Stream<Item = Result<pb::EventsResponse, ApiError>> + use<>, ApiError> {
        let registry = self.joined_registry().await?;
        let mut past = filter_page(&request, registry.events_after(request.after).await?);
        let too_old = past.events.len().saturating_sub(request.latest as usize);
        past.events.drain(..too_old);

        let mut follower = None;
        if request.follow {
            let watch = registry.watch_events(past.position).await?;
            follower = Some(EventFollower { watch, request });
        }
        let later = stream::try_unfold(follower, |follower| async move {
            let Some(mut follower) = follower else { return Ok(None) };
            let page = follower.watch.next().await?;
            Ok(Some((filter_page(&follower.request, page), Some(follower))))
        });
        Ok(stream::iter([Ok(past)]).chain(later))
    }
}

/// The state of one client's stream.
struct EventFollower {
    watch: EventWatch,
    request: pb::EventsRequest,
}

fn log_event(actor: &str, event: &Event) {
    let unit = event.unit.as_ref().map(UnitName::as_str);
    let machine = event.machine.as_ref().map(MachineId::as_str);
    let subject = unit.or(machine).map(|subject| format!("{subject} ")).unwrap_or_default();
    tracing::info!(actor, unit, machine, "{actor}: {subject}{}", event.text);
}

fn filter_page(request: &pb::EventsRequest, page: EventPage) -> pb::EventsResponse {
    let (mut events, position) = page;
    events.retain(|event| is_requested(request, event));
    pb::EventsResponse { events, position }
}

fn is_requested(request: &pb::EventsRequest, event: &pb::Event) -> bool {
    let template = || event.unit.parse::<UnitName>().ok()?.template();
    let matches_unit = request.unit.is_empty()
        || request.unit == event.unit
        || template().is_some_and(|template| template.as_str() == request.unit);
    matches_unit && event.machine.starts_with(&request.machine)
}
