//! Lists the stored units.

use std::collections::BTreeMap;

use fleet_model::{Grant, Phase, Rejection, Unit, UnitName, UnitStatus};
use fleet_proto::v1 as pb;
use fleet_proto::{encode_files, format_optional};
use fleet_registry::{Records, Scope};

use crate::access::Caller;
use crate::convert::{encode_state, machine_ref, parse_names};
use crate::error::ApiError;
use crate::service::Service;

impl Service {
    pub(crate) async fn list_units(
        &self,
        request: pb::ListUnitsRequest,
    ) -> Result<pb::ListUnitsResponse, ApiError> {
        let names = parse_names(&request.names)?;
        let scope = if names.is_empty() { Scope::Everything } else { Scope::Units(names) };
        let records = self.view(&scope).await?;
        if request.with_contents {
            let caller = Caller::current();
            for name in records.unit_names() {
                caller.require_read(Grant::Text, name, records.ownership(name).owner.as_ref())?;
            }
        }
        let describe = if request.with_contents { describe_with_contents } else { describe_unit };
        Ok(list_with(&records, describe))
    }

    pub(crate) async fn read_files(
        &self,
        name: &UnitName,
    ) -> Result<pb::ReadFilesResponse, ApiError> {
        let records = self.view(&Scope::Units([name.clone()].into())).await?;
        Caller::current().require_read(
            Grant::Text,
            name,
            records.ownership(name).owner.as_ref(),
        )?;
        let unit = records.unit(name)?.ok_or_else(|| Rejection::Unknown(name.clone()))?;
        let files =
            self.registry.read_files(&unit.spec.file.manifest().digests().collect()).await?;
        Ok(pb::ReadFilesResponse { file_contents: files.to_list() })
    }
}

/// Lists all the units in `records`, with their texts.
pub(crate) fn list_units_in(records: &Records) -> pb::ListUnitsResponse {
    list_with(records, describe_with_contents)
}

fn list_with(
    records: &Records,
    describe: fn(&Records, &Unit) -> pb::Unit,
) -> pb::ListUnitsResponse {
    let mut response = pb::ListUnitsResponse { units: Vec::new(), unreadable: records.damage() };
    for name in records.unit_names() {
        match records.unit(name) {
            Ok(Some(unit)) => response.units.push(describe(records, &unit)),
            Ok(None) => {}
            Err(error) => response.unreadable.push(error.to_string()),
        }
    }
    response
}

/// Describes a unit without its text.
pub(super) fn describe_unit(records: &Records, unit: &Unit) -> pb::Unit {
    let Unit { spec, intent } = unit;
    let machine = records.placement(&spec.name).and_then(|placement| placement.machine());
    let status = machine.and_then(|machine| records.status(&spec.name, machine));
    let ownership = records.ownership(&spec.name);
    pb::Unit {
        stack: format_optional(ownership.owner),
        ignored: ownership.ignored,
        name: spec.name.to_string(),
        hash: spec.version().to_string(),
        desired_state: encode_state(intent.state).into(),
        current_state: current_state(unit, status).into(),
        machine: machine.map(|machine| machine_ref(records, machine)),
        global: spec.placement.global,
        description: spec.file.description().unwrap_or_default().to_owned(),
        contents: String::new(),
        legacy_contents: String::new(),
        files: BTreeMap::new(),
    }
}

fn describe_with_contents(records: &Records, unit: &Unit) -> pb::Unit {
    let file = &unit.spec.file;
    pb::Unit {
        contents: file.text().to_owned(),
        legacy_contents: file.legacy_text().unwrap_or_default().into(),
        files: encode_files(&file.manifest().files),
        ..describe_unit(records, unit)
    }
}

/// How far the unit's machine has taken it, healthy or not. `status` is what that machine reports.
fn current_state(unit: &Unit, status: Option<&UnitStatus>) -> pb::State {
    if unit.spec.placement.global {
        return pb::State::Unspecified;
    }
    let Some(status) = status.filter(|status| status.installed.is_some()) else {
        return pb::State::Inactive;
    };
    // An installed unit is at least loaded, even when it is on its way to being inactive.
    let as_desired = encode_state(unit.intent.state).max(pb::State::Loaded);
    match status.phase {
        Phase::Starting | Phase::Running | Phase::Unhealthy | Phase::Finished | Phase::Stopping => {
            pb::State::Launched
        }
        Phase::Failed => as_desired,
        // The old version goes on as it was while the new one is prepared.
        Phase::Preparing if is_installed_version_active(status) => pb::State::Launched,
        Phase::Preparing => pb::State::Loaded,
        // A service that is idle until its socket starts it has been launched all the same.
        Phase::Loaded if status.request == unit.intent.request => as_desired,
        Phase::Waiting | Phase::Loading | Phase::Loaded | Phase::Refused(_) => pb::State::Loaded,
    }
}

fn is_installed_version_active(status: &UnitStatus) -> bool {
    status.installed.as_ref().is_some_and(|(_, state)| state.active == "active")
}
