//! The history: noting what callers do, and telling it.

use fleet_model::{Event, UnitName};
use fleet_proto::v1 as pb;
use futures_util::{Stream, StreamExt, stream};

use crate::Service;
use crate::access::Caller;
use crate::error::ApiError;

fn is_wanted(request: &pb::EventsRequest, event: &pb::Event) -> bool {
    let template = || event.unit.parse::<UnitName>().ok()?.template();
    let is_of_unit = request.unit.is_empty()
        || request.unit == event.unit
        || template().is_some_and(|template| template.as_str() == request.unit);
    is_of_unit && event.machine.starts_with(&request.machine)
}

impl Service {
    /// For what the caller has just done.
    pub(crate) async fn note(&self, events: impl IntoIterator<Item = Event>) {
        let (actor, events) = (Caller::current().name, fleet_registry::bounded(events));
        for Event { unit, machine, text } in &events {
            let (unit, machine) =
                (unit.as_ref().map(UnitName::as_str), machine.as_ref().map(|id| id.as_str()));
            tracing::info!(
                actor,
                unit,
                machine,
                "{actor}: {}{text}",
                unit.or(machine).map(|subject| format!("{subject} ")).unwrap_or_default()
            );
        }
        self.registry.record(&actor, events).await;
    }

    pub(crate) async fn events(
        &self,
        request: pb::EventsRequest,
    ) -> Result<impl Stream<Item = Result<pb::EventsResponse, ApiError>> + use<>, ApiError> {
        let registry = self.registry().await?;
        let (mut events, position) = registry.events_after(request.after).await?;
        events.retain(|event| is_wanted(&request, event));
        events.drain(..events.len().saturating_sub(request.latest as usize));
        let watch =
            if request.follow { Some(registry.watch_events(position).await?) } else { None };
        let later = stream::try_unfold((watch, request), |(watch, request)| async move {
            let Some(mut watch) = watch else { return Ok(None) };
            let (mut events, position) = watch.next().await?;
            events.retain(|event| is_wanted(&request, event));
            Ok(Some((pb::EventsResponse { events, position }, (Some(watch), request))))
        });
        Ok(stream::iter([Ok(pb::EventsResponse { events, position })]).chain(later))
    }
}
