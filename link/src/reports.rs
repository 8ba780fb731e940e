//! What an agent tells the cluster.

use std::collections::BTreeMap;

use fleet_model::{MachineCondition, OperationId, UnitName, UnitStatus};

/// Everything that a machine reports. It is stored for as long as the machine's session lasts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reports {
    pub units: BTreeMap<UnitName, UnitStatus>,
    /// The drain for which the machine has stopped all its units.
    pub vacated_for: Option<OperationId>,
    /// Why the machine is not doing its job, if it is not.
    pub condition: Option<MachineCondition>,
    /// How often each unit has been restarted unasked, if it has. This is for the machine's own
    /// metrics and is not stored, or each crash would be one more write to etcd.
    pub restarts: BTreeMap<UnitName, u32>,
}

/// What one report is about. Each is stored as a record of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReportSubject {
    Unit(UnitName),
    Vacancy,
    Condition,
}

/// One part of [`Reports`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "nearly every report is a status")]
pub enum Report {
    Status(UnitStatus),
    VacatedFor(OperationId),
    Condition(MachineCondition),
}

/// Reports to write. A subject with no report is to be deleted.
pub type ReportChanges = BTreeMap<ReportSubject, Option<Report>>;

impl Reports {
    /// Each report by itself.
    pub(crate) fn split(&self) -> BTreeMap<ReportSubject, Report> {
        let mut reports = BTreeMap::new();
        for (unit, status) in &self.units {
            reports.insert(ReportSubject::Unit(unit.clone()), Report::Status(status.clone()));
        }
        if let Some(drain) = self.vacated_for {
            reports.insert(ReportSubject::Vacancy, Report::VacatedFor(drain));
        }
        if let Some(condition) = self.condition {
            reports.insert(ReportSubject::Condition, Report::Condition(condition));
        }
        reports
    }
}
