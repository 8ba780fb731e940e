//! Lists the instances of services, once or after each change.

use std::collections::BTreeMap;

use fleet_model::{Endpoints, ServiceName, ServiceOrUnit, instances};
use fleet_proto::{parse_optional, v1 as pb};
use fleet_registry::{Records, Scope};
use futures_util::Stream;

use crate::error::ApiError;
use crate::service::Service;

impl Service {
    pub(crate) async fn list_services(
        &self,
        request: pb::ListServicesRequest,
    ) -> Result<pb::ListServicesResponse, ApiError> {
        let name = parse_optional(&request.name)?;
        Ok(listing(&self.view(&Scope::Services).await?, name.as_ref()))
    }

    pub(crate) async fn follow_services(
        &self,
        request: pb::ListServicesRequest,
    ) -> Result<impl Stream<Item = Result<pb::ListServicesResponse, ApiError>> + use<>, ApiError>
    {
        let name: Option<ServiceName> = parse_optional(&request.name)?;
        self.check_joined().await?;
        Ok(self.each_change(Scope::Services, move |records| listing(records, name.as_ref())))
    }
}

/// The endpoints of each service, or only of the one that is named.
pub(crate) fn by_service<'a>(
    records: &'a Records,
    only: Option<&ServiceName>,
) -> BTreeMap<&'a ServiceName, Endpoints> {
    let mut services = BTreeMap::<_, Endpoints>::new();
    for (id, endpoint) in records.endpoints() {
        if let ServiceOrUnit::Service(name) = &id.subject
            && only.is_none_or(|only| only == name)
        {
            services.entry(name).or_default().insert(id.clone(), endpoint.clone());
        }
    }
    services
}

fn listing(records: &Records, only: Option<&ServiceName>) -> pb::ListServicesResponse {
    let mut listed = Vec::new();
    for (service, endpoints) in by_service(records, only) {
        for (copy, endpoint) in instances(&endpoints) {
            listed.push(pb::list_services_response::Instance {
                service: service.to_string(),
                unit: copy.unit.to_string(),
                machine: copy.machine.to_string(),
                endpoint: Some(endpoint.into()),
            });
        }
    }
    pb::ListServicesResponse { instances: listed, unreadable: records.damage() }
}
