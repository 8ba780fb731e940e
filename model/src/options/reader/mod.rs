//! Reads a unit file's `[X-Fleet]` section into placement options and runtime options.
//!
//! The reader goes on after an error, so that all of a file's problems are reported at once.

mod assignments;
mod state;
mod whole_file;

use std::collections::BTreeMap;

use self::state::Reader;
use self::whole_file::newest_feature;
use super::health::HealthCheck;
use super::placement::PlacementOptions;
use super::runtime::RuntimeOptions;
use crate::name::UnitName;
use crate::problem::Problem;
use crate::quadlet::container::Container;
use crate::quadlet::implied;
use crate::unit_file::file::UnitFile;

/// All of a unit's `[X-Fleet]` options.
pub(crate) struct FleetOptions {
    pub placement: PlacementOptions,
    pub runtime: RuntimeOptions,
}

impl FleetOptions {
    /// Reads the options that `file` gives the unit, and adds what is wrong to `problems`.
    pub(crate) fn read(unit: &UnitName, file: &UnitFile, problems: &mut Vec<Problem>) -> Self {
        let mut reader = Reader {
            unit,
            placement: PlacementOptions::default(),
            runtime: RuntimeOptions::default(),
            given: BTreeMap::new(),
            problems,
        };
        // This comes first, so that `OnUnhealthy=` finds it.
        if Container::of(unit, file).is_some_and(Container::has_health_command) {
            reader.runtime.health_checks.push(HealthCheck::Podman);
        }
        reader.read_section(file);
        let Reader { placement, runtime, problems, .. } = &mut reader;
        problems.extend(implied::complete(unit, file, placement, runtime));
        reader.refuse_contradictions();
        reader.check_inputs(file);
        reader.complete_discovery();
        reader.placement.stateful = reader.is_stateful(file);
        reader.check_job(file);
        reader.check_move_after();
        reader.placement.newest_feature = newest_feature(unit, file);
        reader.refuse_unknown_options(file);
        reader.warn_of_needless_resets(file);
        Self { placement: reader.placement, runtime: reader.runtime }
    }
}
