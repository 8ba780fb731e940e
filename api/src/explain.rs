//! Why a unit is where it is.

use fleet_model::{DesiredState, Location, Placement, Rejection, Unit, UnitName, WaitReason};
use fleet_proto::v1 as pb;
use fleet_registry::{Records, Scope};

use crate::Service;
use crate::error::ApiError;
use crate::listing::describe;
use crate::service::machine_ref;

impl Service {
    pub(crate) async fn explain(&self, name: &UnitName) -> Result<pb::ExplainResponse, ApiError> {
        let mut records = self.registry().await?.read(&Scope::Everything).await?;
        let unit = records.unit(name)?.ok_or_else(|| Rejection::Unknown(name.clone()))?;
        let mut obstacles = fleet_scheduler::explain(&records.cluster(), &unit.spec);
        if name.is_template() {
            obstacles.clear();
        }
        let machines = obstacles.into_iter().map(|(id, obstacle)| pb::explain_response::Verdict {
            machine: Some(machine_ref(&records, &id)),
            obstacle: obstacle.unwrap_or_default(),
            report: records.status(name, &id).map(ToString::to_string).unwrap_or_default(),
        });
        Ok(pb::ExplainResponse {
            machines: machines.collect(),
            reason: reason(&records, &unit),
            unit: Some(describe(&records, &unit, false)),
        })
    }
}

fn reason(records: &Records, Unit { spec, intent }: &Unit) -> String {
    let is_unloaded =
        |placement: &Placement| placement.site == Location::Nowhere(WaitReason::Unloaded);
    let placement = records.placement(&spec.name);
    let placement = placement.filter(|it| it.request == intent.request || is_unloaded(it));
    let reason = match placement {
        _ if spec.name.is_template() => "it is a template; only its instances run",
        Some(placement) if is_unloaded(placement) => &placement.reason,
        _ if intent.state == DesiredState::Inactive => "it has not been loaded or started",
        _ if spec.placement.global => "it is global, so it goes to every machine that admits it",
        Some(placement) => &placement.reason,
        None => "no engine has planned for it yet",
    };
    reason.to_owned()
}
