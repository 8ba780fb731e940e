//! The report of a machine whose agent cannot see or drive systemd.

use std::collections::BTreeMap;

use fleet_link::Reports;
use fleet_model::{
    MachineCondition, Nonce, Phase, RefusalKind, SystemdState, Unit, UnitName, UnitStatus, Version,
};

/// Claims nothing that only systemd could confirm, and hands back the units that are assigned and
/// have not been installed.
pub(crate) fn report_unobserved<'a>(
    condition: MachineCondition,
    installed: impl Iterator<Item = (&'a UnitName, Version)>,
    assigned: impl Iterator<Item = &'a Unit>,
) -> Reports {
    let detail = match condition {
        MachineCondition::NoSystemd => "systemd cannot be reached",
        _ => "its machine's agent is making no progress",
    };
    let mut units = BTreeMap::new();
    for Unit { spec, intent } in assigned {
        let phase = Phase::Refused(RefusalKind::NotAdmitted);
        units.insert(spec.name.clone(), UnitStatus::new(intent.request, phase, detail));
    }
    // An installed unit may be running, so its status replaces the refusal.
    for (name, version) in installed {
        let mut status = UnitStatus::new(Nonce::NONE, Phase::Waiting, detail);
        status.installed = Some((version, unknown_state()));
        units.insert(name.clone(), status);
    }
    Reports { units, condition: Some(condition), ..Reports::default() }
}

fn unknown_state() -> SystemdState {
    SystemdState { load: "unknown".into(), active: "unknown".into(), sub: "unknown".into() }
}
