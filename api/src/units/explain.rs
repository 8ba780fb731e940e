//! Explains why a unit is where it is, and what rules out each other machine.

use fleet_model::{DesiredState, Rejection, Unit, UnitName};
use fleet_proto::format_optional;
use fleet_proto::v1 as pb;
use fleet_proto::v1::explain_response::Verdict;
use fleet_registry::{Records, Scope};

use super::list::describe_unit;
use super::progress::is_unloaded;
use crate::blocking::run_blocking;
use crate::convert::machine_ref;
use crate::error::ApiError;
use crate::service::Service;

impl Service {
    pub(crate) async fn explain(&self, name: &UnitName) -> Result<pb::ExplainResponse, ApiError> {
        let mut records = self.view(&Scope::Everything).await?;
        let unit = records.unit(name)?.ok_or_else(|| Rejection::Unknown(name.clone()))?;
        run_blocking(move || {
            Ok(pb::ExplainResponse {
                machines: machine_verdicts(&mut records, &unit),
                reason: placement_reason(&records, &unit).to_owned(),
                unit: Some(describe_unit(&records, &unit)),
            })
        })
        .await
    }
}

/// Says for each live machine what rules it out, if anything does.
fn machine_verdicts(records: &mut Records, unit: &Unit) -> Vec<Verdict> {
    let name = &unit.spec.name;
    if name.is_template() {
        return Vec::new();
    }
    let obstacles = fleet_scheduler::explain(&records.cluster(), &unit.spec);
    let verdicts = obstacles.into_iter().map(|(id, obstacle)| Verdict {
        machine: Some(machine_ref(records, &id)),
        obstacle: obstacle.unwrap_or_default(),
        report: format_optional(records.status(name, &id)),
    });
    verdicts.collect()
}

fn placement_reason<'a>(records: &'a Records, unit: &Unit) -> &'a str {
    let Unit { spec, intent } = unit;
    match records.placement(&spec.name) {
        _ if spec.name.is_template() => "it is a template; only its instances run",
        Some(placement) if is_unloaded(placement) => &placement.reason,
        _ if intent.state == DesiredState::Inactive => "it has not been loaded or started",
        _ if spec.placement.global => "it is global, so it goes to every machine that admits it",
        Some(placement) if placement.request == intent.request => &placement.reason,
        _ => "no engine has planned for it yet",
    }
}
