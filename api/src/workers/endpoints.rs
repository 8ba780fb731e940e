//! Streams a worker the endpoints that its own units use.

use fleet_link::{EndpointListing, EndpointQuery};
use fleet_model::{Endpoints, Machine, MachineId, ServiceOrUnit, UnitSpec};
use fleet_pki::CertifiedHost;
use fleet_proto::workers as pb;
use fleet_registry::EndpointWatch;
use futures_util::{Stream, TryStreamExt, future, stream};

use crate::error::ApiError;
use crate::service::Service;

impl Service {
    /// The stream ends with its first error, and the worker then opens another.
    pub(super) async fn watch_worker_endpoints(
        &self,
        host: CertifiedHost,
        request: pb::WatchEndpointsRequest,
    ) -> Result<impl Stream<Item = Result<pb::EndpointUpdate, ApiError>> + use<>, ApiError> {
        let query = EndpointQuery::try_from(request)?;
        self.check_concerns(&host.machine, &query).await?;
        let updates =
            Updates { watch: EndpointWatch::new(&self.watch_source(), query), sent: None };
        let updates = stream::try_unfold(updates, |mut updates| async move {
            Ok(Some((updates.next().await?, updates)))
        });
        let removal = self.follow_membership(host).try_filter_map(|_| future::ok(None));
        Ok(stream::select(updates, removal))
    }

    async fn check_concerns(
        &self,
        machine: &MachineId,
        query: &EndpointQuery,
    ) -> Result<(), ApiError> {
        let is_allowed = match query {
            EndpointQuery::One(id) => id.copy.machine == *machine,
            EndpointQuery::All(subject) => {
                let presence = self.registered_presence(machine).await?;
                let mut assignments = self.registry.read_assignments(machine).await?;
                let machine =
                    Machine::new(machine.clone(), &presence, assignments.settings.as_ref());
                assignments.confine_to(&machine);
                assignments.units().any(|unit| may_ask_for(&unit.spec, subject))
            }
        };
        if !is_allowed {
            return Err(ApiError::PermissionDenied(
                "no unit of this machine uses those endpoints".into(),
            ));
        }
        Ok(())
    }
}

/// Which services a live file asks for is known only when it is rendered, so it may ask for any.
fn may_ask_for(spec: &UnitSpec, subject: &ServiceOrUnit) -> bool {
    let options = spec.discovery();
    match subject {
        ServiceOrUnit::Service(name) => {
            options.uses.contains(name) || !options.live_files.is_empty()
        }
        ServiceOrUnit::Unit(_) => options.waits_for.contains(subject),
    }
}

struct Updates {
    watch: EndpointWatch,
    sent: Option<EndpointListing>,
}

impl Updates {
    /// Waits until there is news for the worker. A new revision alone is none.
    async fn next(&mut self) -> Result<pb::EndpointUpdate, ApiError> {
        loop {
            let listing = self.watch.next().await?;
            let same_but_newer = |sent: &EndpointListing| {
                sent.endpoints == listing.endpoints
                    && sent.epoch == listing.epoch
                    && sent.cluster == listing.cluster
            };
            if self.sent.as_ref().is_some_and(same_but_newer) {
                continue;
            }
            let held = self.sent.take().map_or_else(Endpoints::new, |sent| sent.endpoints);
            return Ok(pb::EndpointUpdate::between(&held, self.sent.insert(listing)));
        }
    }
}
