//! Machines, units and their states, as clients see them.

use fleet_model::{
    Availability, Liveness, Phase, RefusalKind, Resources, SystemdState, Unit, UnitStatus,
};
use fleet_proto::v1 as pb;
use fleet_registry::{Records, Scope};

use crate::Service;
use crate::error::ApiError;
use crate::service::{machine_ref, parse_names, state};

impl Service {
    pub(crate) async fn machines(
        &self,
        request: pb::ListMachinesRequest,
    ) -> Result<pb::ListMachinesResponse, ApiError> {
        let scope = if request.with_reserved { Scope::Everything } else { Scope::Machines };
        Ok(machines_in(&mut self.registry().await?.read(&scope).await?, request.with_reserved))
    }

    pub(crate) async fn units(
        &self,
        request: pb::ListUnitsRequest,
    ) -> Result<pb::ListUnitsResponse, ApiError> {
        let names = parse_names(&request.names)?;
        let scope = if names.is_empty() { Scope::Everything } else { Scope::Units(names) };
        let records = self.registry().await?.read(&scope).await?;
        let mut response =
            pb::ListUnitsResponse { units: Vec::new(), unreadable: records.damage() };
        for name in records.unit_names() {
            match records.unit(name) {
                Ok(unit) => response
                    .units
                    .extend(unit.map(|u| describe(&records, &u, request.with_contents))),
                Err(error) => response.unreadable.push(error.to_string()),
            }
        }
        Ok(response)
    }

    pub(crate) async fn states(&self) -> Result<pb::ListUnitStatesResponse, ApiError> {
        let records = self.registry().await?.read(&Scope::Statuses).await?;
        let states = records.statuses().filter_map(|(name, machine, status)| {
            let (hash, SystemdState { load, active, sub }) = shown(status)?;
            let (name, machine) = (name.to_string(), Some(machine_ref(&records, machine)));
            Some(pb::UnitState {
                name,
                machine,
                hash,
                load,
                active,
                sub,
                detail: status.detail.clone(),
                ready: status.is_ready(),
            })
        });
        Ok(pb::ListUnitStatesResponse { states: states.collect(), unreadable: records.damage() })
    }
}

pub(crate) fn machines_in(records: &mut Records, with_reserved: bool) -> pb::ListMachinesResponse {
    let reserved =
        if with_reserved { fleet_scheduler::reserved(&records.cluster()) } else { [].into() };
    let machines = records.machines().map(|machine| {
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
        }
    });
    let cordoned = records.cordoned().filter(|id| !records.is_alive(id));
    let held =
        records.roster().filter(|&(id, entry)| entry == Liveness::Held && !records.is_alive(id));
    let awaited = held.map(|(id, _)| id.to_string()).collect();
    pb::ListMachinesResponse {
        machines: machines.collect(),
        awaited,
        cordoned: cordoned.map(ToString::to_string).collect(),
        troubles: records
            .conditions()
            .map(|(id, trouble)| (id.to_string(), format!("{trouble}. {}", trouble.advice())))
            .collect(),
        unreadable: records.damage(),
    }
}

/// A unit that merely waits its turn has no row. One that someone must see to has.
fn shown(status: &UnitStatus) -> Option<(String, SystemdState)> {
    match (&status.installed, status.phase) {
        (Some((hash, state)), _) => Some((hash.to_string(), state.clone())),
        (None, Phase::Failed | Phase::Refused(RefusalKind::NameTaken)) => {
            let [load, active, sub] = ["error", "inactive", "refused"].map(String::from);
            Some((String::new(), SystemdState { load, active, sub }))
        }
        (None, _) => None,
    }
}

pub(crate) fn describe(records: &Records, unit: &Unit, with_contents: bool) -> pb::Unit {
    let Unit { spec, intent } = unit;
    let machine = records.placement(&spec.name).and_then(|placement| placement.machine());
    let status = machine.and_then(|machine| records.status(&spec.name, machine));
    let current = match status.filter(|status| status.installed.is_some()).map(|s| s.phase) {
        _ if spec.placement.global => pb::State::Unspecified,
        None => pb::State::Inactive,
        Some(
            Phase::Starting | Phase::Running | Phase::Unhealthy | Phase::Finished | Phase::Stopping,
        ) => pb::State::Launched,
        // The old version goes on as it was while the new one is prepared.
        Some(Phase::Failed | Phase::Preparing) => state(intent.state).max(pb::State::Loaded),
        // A service that is idle until its socket starts it has been launched all the same.
        Some(Phase::Loaded) if status.is_some_and(|status| status.request == intent.request) => {
            state(intent.state).max(pb::State::Loaded)
        }
        Some(Phase::Waiting | Phase::Loading | Phase::Loaded | Phase::Refused(_)) => {
            pb::State::Loaded
        }
    };
    let tags = records.ownership(&spec.name);
    pb::Unit {
        stack: tags.owner.map(|owner| owner.to_string()).unwrap_or_default(),
        ignored: tags.ignored,
        name: spec.name.to_string(),
        hash: spec.version().to_string(),
        desired_state: state(intent.state).into(),
        current_state: current.into(),
        machine: machine.map(|machine| machine_ref(records, machine)),
        global: spec.placement.global,
        description: spec.file.description().unwrap_or_default().to_owned(),
        contents: if with_contents { spec.file.text().to_owned() } else { String::new() },
        legacy_contents: spec
            .file
            .legacy_text()
            .filter(|_| with_contents)
            .unwrap_or_default()
            .into(),
    }
}
