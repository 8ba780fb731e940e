//! Lists the live machines, and the absent ones that an operator should know of.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{Availability, Machine, MachineId, Resources};
use fleet_proto::{parse_set, v1 as pb};
use fleet_registry::{Records, Scope};

use crate::blocking::run_blocking;
use crate::convert::machine_ref;
use crate::error::ApiError;
use crate::service::Service;

/// What the units on each machine have reserved.
type Reserved = BTreeMap<MachineId, Resources>;

impl Service {
    pub(crate) async fn list_machines(
        &self,
        request: pb::ListMachinesRequest,
    ) -> Result<pb::ListMachinesResponse, ApiError> {
        if request.with_reserved {
            let wanted = parse_set(&request.reserved_on)?;
            let mut records = self.view(&Scope::Everything).await?;
            return run_blocking(move || {
                if wanted.is_empty() {
                    return Ok(list_machines_with_reserved(&mut records));
                }
                let reserved = reserved_on(&mut records, &wanted);
                Ok(list_machines(&records, &records, &reserved))
            })
            .await;
        }
        let records = self.view(&Scope::Machines).await?;
        let enrolled = self.view(&Scope::Access).await?;
        Ok(list_machines(&records, &enrolled, &Reserved::new()))
    }
}

/// The records must be those of `Scope::Everything`.
pub(crate) fn list_machines_with_reserved(records: &mut Records) -> pb::ListMachinesResponse {
    let reserved = fleet_scheduler::reserved(&records.cluster());
    list_machines(records, records, &reserved)
}

/// The records must be those of `Scope::Everything`.
pub(crate) fn reserved_on(records: &mut Records, machines: &BTreeSet<MachineId>) -> Reserved {
    let mut reserved = fleet_scheduler::reserved(&records.cluster_around(machines));
    reserved.retain(|id, _| machines.contains(id));
    reserved
}

fn list_machines(
    records: &Records,
    enrolled: &Records,
    reserved: &Reserved,
) -> pb::ListMachinesResponse {
    let machines = records.machines().map(|machine| describe_machine(records, machine, reserved));
    let cordoned = records.cordoned().filter(|id| !records.is_alive(id));
    let absent = enrolled.enrolments().map(|(id, _)| id).filter(|id| !records.is_alive(id));
    let conditions = records
        .conditions()
        .map(|(id, condition)| (id.to_string(), format!("{condition}. {}", condition.advice())));
    pb::ListMachinesResponse {
        machines: machines.collect(),
        awaited: records.awaited().map(ToString::to_string).collect(),
        cordoned: cordoned.map(ToString::to_string).collect(),
        absent: absent.map(ToString::to_string).collect(),
        troubles: conditions.collect(),
        unreadable: records.damage(),
    }
}

fn describe_machine(records: &Records, machine: Machine, reserved: &Reserved) -> pb::Machine {
    let pb::MachineRef { id, ip } = machine_ref(records, &machine.id);
    let availability = match machine.availability {
        Availability::Open => pb::machine::Availability::Open,
        Availability::Cordoned => pb::machine::Availability::Cordoned,
        Availability::Drained => pb::machine::Availability::Drained,
    };
    pb::Machine {
        id,
        ip,
        availability: availability.into(),
        resources: machine.resources.to_pairs(),
        reserved: reserved.get(&machine.id).map(Resources::to_pairs).unwrap_or_default(),
        metadata: machine.metadata,
        hostname: machine.hostname,
        podman: fleet_proto::format_optional(machine.podman),
    }
}
