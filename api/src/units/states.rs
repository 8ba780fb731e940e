//! Lists what machines report of their units.

use fleet_model::{CopyId, MachineId, Phase, RefusalKind, SystemdState, UnitName, UnitStatus};
use fleet_proto::v1 as pb;
use fleet_registry::{Records, Scope};

use super::filter::UnitFilter;
use crate::convert::machine_ref;
use crate::error::ApiError;
use crate::service::Service;

/// A piece is made only when the last has been sent, so a listing needs no more memory than one.
const STATES_PER_PIECE: usize = 500;

impl Service {
    pub(crate) async fn list_unit_states(
        &self,
        request: pb::ListUnitStatesRequest,
    ) -> Result<pb::ListUnitStatesResponse, ApiError> {
        let mut pieces = self.list_unit_states_in_pieces(request).await?;
        let mut listing = pieces.next().unwrap_or_default();
        listing.states.extend(pieces.flat_map(|piece| piece.states));
        Ok(listing)
    }

    /// There is always a first piece, and that alone names what cannot be read.
    pub(crate) async fn list_unit_states_in_pieces(
        &self,
        request: pb::ListUnitStatesRequest,
    ) -> Result<impl Iterator<Item = pb::ListUnitStatesResponse> + use<>, ApiError> {
        let filter = UnitFilter::parse(request.filter)?;
        let scope = if filter.stack.is_some() { Scope::Everything } else { Scope::Statuses };
        let records = self.view(&scope).await?;
        filter.check_stack_exists(&records)?;

        let unreadable = records.damage();
        let mut listing = Listing { records, filter, only_failed: request.failed, last: None };
        let first = pb::ListUnitStatesResponse { unreadable, ..listing.next_piece() };
        let rest = std::iter::repeat_with(move || listing.next_piece());
        Ok(std::iter::once(first).chain(rest.take_while(|piece| !piece.states.is_empty())))
    }
}

struct Listing {
    records: Records,
    filter: UnitFilter,
    only_failed: bool,
    /// The last status that has been looked at.
    last: Option<CopyId>,
}

impl Listing {
    fn next_piece(&mut self) -> pb::ListUnitStatesResponse {
        let Self { records, filter, .. } = self;
        let mut states = Vec::new();
        let mut last = None;
        for (name, machine, status) in records.statuses_after(self.last.as_ref()) {
            if states.len() == STATES_PER_PIECE {
                break;
            }
            last = Some((name, machine));
            let is_picked = filter.has_machine(machine) && filter.has_unit(records, name);
            if is_picked && (status.phase.is_bad() || !self.only_failed) {
                states.extend(unit_state(records, name, machine, status));
            }
        }
        if let Some((unit, machine)) = last {
            self.last = Some(CopyId { unit: unit.clone(), machine: machine.clone() });
        }
        pb::ListUnitStatesResponse { states, unreadable: Vec::new(), filtered: true }
    }
}

/// The row for one status. A unit that merely waits its turn has none, but one that an operator must
/// see to has a row even if it was never installed.
fn unit_state(
    records: &Records,
    name: &UnitName,
    machine: &MachineId,
    status: &UnitStatus,
) -> Option<pb::UnitState> {
    let needs_operator =
        matches!(status.phase, Phase::Failed | Phase::Refused(RefusalKind::NameTaken));
    let (hash, systemd) = match &status.installed {
        Some((version, systemd)) => (version.to_string(), systemd.clone()),
        None if needs_operator => (String::new(), refused_state()),
        None => return None,
    };
    Some(pb::UnitState {
        name: name.to_string(),
        machine: Some(machine_ref(records, machine)),
        hash,
        load: systemd.load,
        active: systemd.active,
        sub: systemd.sub,
        detail: status.detail.clone(),
        ready: status.is_ready(),
    })
}

/// What stands in for systemd's state when the unit could not be installed.
fn refused_state() -> SystemdState {
    SystemdState { load: "error".into(), active: "inactive".into(), sub: "refused".into() }
}
