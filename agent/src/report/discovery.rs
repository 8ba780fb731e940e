//! The part of a unit's status that is about services.

use std::time::Instant;

use fleet_model::{DiscoveryReport, Offer, OfferState, Unit, UnitSpec};

use crate::state::{HostState, InstalledUnit};

/// What the unit offers and needs. Most units have nothing to say.
pub(super) fn report_discovery(
    wanted: Option<&Unit>,
    installed: Option<&InstalledUnit>,
    host: &HostState,
    now: Instant,
) -> Option<DiscoveryReport> {
    let wanted = wanted.map(|unit| &*unit.spec);
    let spec = installed.map(|unit| &*unit.spec).or(wanted)?;
    let state = &host.discovery;
    let gated = wanted.filter(|spec| state.closed_gates.contains_key(&spec.name));
    let report = DiscoveryReport {
        offer: offer(spec, installed, host, now),
        live_files: state.live_files.get(&spec.name).map(|files| files.report.clone()),
        awaits: gated.map(|spec| spec.discovery().waits_for.clone()).unwrap_or_default(),
        unconfirmed: state.withdrawals.get(&spec.name).and_then(|it| it.unconfirmed().cloned()),
    };
    (report != DiscoveryReport::default()).then_some(report)
}

/// A unit is offered before it is installed, because its peers may need its ports in order to start.
fn offer(
    spec: &UnitSpec,
    installed: Option<&InstalledUnit>,
    host: &HostState,
    now: Instant,
) -> Option<Offer> {
    let service = spec.discovery().service.clone()?;
    let state = match (host.discovery.withdrawals.get(&spec.name), installed) {
        (Some(withdrawal), _) => OfferState::Withdrawing(withdrawal.token),
        (None, Some(unit)) => host.ability_to_serve(unit, now),
        (None, None) => OfferState::Unready,
    };
    Some(Offer { service, ports: host.discovery.ports(spec), state })
}

/// What someone should know of, if there is anything.
pub(super) fn remark(report: &DiscoveryReport) -> Option<String> {
    if let Some(consumers) = &report.unconfirmed {
        return Some(format!(
            "there is no confirmation from {consumers}, so requests to it may fail"
        ));
    }
    report.live_file_error().map(str::to_owned)
}
