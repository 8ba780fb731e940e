//! Refuses new units whose `WaitFor=` would form a cycle with the cluster's.

use std::collections::BTreeSet;

use fleet_model::stack::Revision;
use fleet_model::{UnitName, UnitSpec, check_waits};
use fleet_registry::{Records, Scope};

use crate::error::ApiError;
use crate::service::Service;

fn waits(spec: &UnitSpec) -> bool {
    !spec.discovery().waits_for.is_empty()
}

impl Service {
    /// It reads nothing unless one of the units waits, because only such a unit can close a cycle.
    pub(crate) async fn check_waits(&self, new: &[&UnitSpec]) -> Result<(), ApiError> {
        if !new.iter().any(|spec| waits(spec)) {
            return Ok(());
        }
        check(&self.view(&Scope::Everything).await?, new, &BTreeSet::new())
    }
}

/// Checks the cluster as the revision would leave it, against the records of `Scope::Everything`.
pub(crate) fn check_waits_of_revision(
    records: &Records,
    revision: &Revision,
) -> Result<(), ApiError> {
    if !revision.unit_files().any(|file| file.text().contains("WaitFor")) {
        return Ok(());
    }
    let declared = revision.changes().filter_map(|change| {
        UnitSpec::new(change.name.clone(), change.after.as_ref()?.file.clone()).ok()
    });
    let declared: Vec<_> = declared.collect();
    let replaced = revision.changes().map(|change| &change.name).collect();
    check(records, &Vec::from_iter(&declared), &replaced)
}

fn check(
    records: &Records,
    new: &[&UnitSpec],
    replaced: &BTreeSet<&UnitName>,
) -> Result<(), ApiError> {
    // A template never runs. Its instances count, and may be newer than it is.
    let names = records.unit_names().filter(|name| !name.is_template() && !replaced.contains(name));
    let stored: Vec<_> = names.filter_map(|name| records.unit(name).ok().flatten()).collect();
    let others = stored.iter().map(|unit| &*unit.spec);
    check_waits(new, others).map_err(|cycle| ApiError::InvalidArgument(cycle.to_string()))
}
