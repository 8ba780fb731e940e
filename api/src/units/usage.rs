//! Asks machines what they and their units use, and sets that beside what is reserved.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{MachineId, Resource, Resources, UnitName};
use fleet_proto::v1::{self as pb, usage_response};
use fleet_registry::{Records, Scope};
use futures_util::future::join_all;

use super::filter::UnitFilter;
use crate::blocking::run_blocking;
use crate::error::ApiError;
use crate::machines::reserved_on;
use crate::peer::{Host, HostError, machine_label};
use crate::service::Service;

/// All are asked at once, each on a connection of its own.
const MAX_MACHINES: usize = 500;

type Measured = Result<pb::UsageResponse, HostError>;

impl Service {
    pub(crate) async fn usage(
        &self,
        request: pb::UsageRequest,
    ) -> Result<pb::UsageResponse, ApiError> {
        let filter = UnitFilter::parse(request.filter)?;
        let mut records = self.view(&Scope::Everything).await?;
        filter.check_stack_exists(&records)?;
        let machines = machines_to_ask(&records, &filter);
        if machines.len() > MAX_MACHINES {
            return Err(ApiError::FailedPrecondition(format!(
                "that would measure {} machines, and the limit is {MAX_MACHINES}; pick some units, a stack or a machine",
                machines.len()
            )));
        }
        let hosts: Vec<_> = machines.iter().map(|id| self.host(&records, id)).collect();
        let answers = join_all(hosts.into_iter().map(measure)).await;

        run_blocking(move || {
            let reserved = request.with_reserved.then(|| reserved_on(&mut records, &machines));
            let mut response = pb::UsageResponse::default();
            for (id, measured) in machines.iter().zip(answers) {
                response.machines.push(describe_machine(
                    &records,
                    id,
                    &measured,
                    reserved.as_ref(),
                ));
                let units = measured.into_iter().flat_map(|answer| answer.units);
                response
                    .units
                    .extend(units.filter_map(|it| describe_unit(&records, &filter, id, it)));
            }
            Ok(response)
        })
        .await
    }
}

async fn measure(host: Result<Host, HostError>) -> Measured {
    host?.measure().await
}

fn machines_to_ask(records: &Records, filter: &UnitFilter) -> BTreeSet<MachineId> {
    if filter.picks_units() {
        return filter.statuses(records).map(|(_, machine, _)| machine.clone()).collect();
    }
    match &filter.machine {
        Some(machine) => [machine.clone()].into(),
        None => records.machines().map(|machine| machine.id).collect(),
    }
}

fn describe_machine(
    records: &Records,
    id: &MachineId,
    measured: &Measured,
    reserved: Option<&BTreeMap<MachineId, Resources>>,
) -> usage_response::Machine {
    usage_response::Machine {
        id: id.to_string(),
        hostname: machine_label(records, id),
        used: measured.as_ref().ok().and_then(|answer| answer.machines.first()?.used),
        reserved: reserved.and_then(|all| all.get(id)).map(amounts),
        offered: records.presence(id).map(|presence| amounts(&presence.resources)),
        error: measured.as_ref().err().map(ToString::to_string).unwrap_or_default(),
    }
}

/// A worker may claim anything, so it is heard only on the units that it reports to the cluster.
fn describe_unit(
    records: &Records,
    filter: &UnitFilter,
    machine: &MachineId,
    measured: usage_response::Unit,
) -> Option<usage_response::Unit> {
    let name: UnitName = measured.name.parse().ok()?;
    records.status(&name, machine).filter(|_| filter.has_unit(records, &name))?;
    let reserved =
        records.unit(&name).ok().flatten().map(|unit| amounts(&unit.spec.placement.resources));
    Some(usage_response::Unit { machine: machine.to_string(), reserved, ..measured })
}

fn amounts(resources: &Resources) -> pb::Amounts {
    let amount = |resource| Some(resources.get(&resource)).filter(|amount| *amount > 0);
    pb::Amounts { cpu: amount(Resource::Cpu), memory: amount(Resource::Memory) }
}
