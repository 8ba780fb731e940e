//! Taking over what an earlier daemon has left on the machine, without touching any unit.

use std::sync::Arc;

use fleet_model::{UnitName, UnitSpec};

use super::disk::{DiskError, log_failure};
use super::state_store::{StateStore, StoredCheckpoint};
use super::unit_files::{FoundFile, UnitFiles};
use crate::fence::unit_text::guard_unit;
use crate::inputs::layout::Layout;
use crate::manager::ObservedState;
use crate::settings::AgentSettings;
use crate::state::{HostState, InstalledUnit};

/// Opens the folder of unit files. Moving to a new folder would lose track of the units in the old
/// one, so a change of the setting waits until there are none.
pub(crate) fn open_unit_files(
    settings: &AgentSettings,
    store: &StateStore,
) -> Result<UnitFiles, DiskError> {
    let open = |units| {
        UnitFiles::open(
            units,
            &settings.links_directory,
            Layout::new(settings),
            guard_unit(settings),
        )
    };
    let earlier = store.units_directory()?;
    if let Some(earlier) = &earlier
        && *earlier != settings.units_directory
    {
        let files = open(earlier)?;
        if files.list()?.iter().any(|found| found.is_linked) {
            let earlier = earlier.display();
            tracing::warn!("units stay in {earlier} until fleet is stopped and started");
            return Ok(files);
        }
    }
    log_failure(store.set_units_directory(&settings.units_directory));
    open(&settings.units_directory)
}

/// Reads what an earlier daemon has left installed. A unit that was installed during this boot is
/// the cluster's even if someone has since removed its link or its file.
pub(crate) fn adopt(files: &UnitFiles, store: &StateStore) -> Result<HostState, DiskError> {
    let mut host = HostState::default();
    let mut without_file = store.checkpointed_units()?;
    for FoundFile { spec, is_linked } in files.list()? {
        if spec.name.is_template() {
            if is_linked {
                host.templates.insert(spec.name.clone(), Arc::new(spec));
            }
            continue;
        }
        let has_checkpoint = without_file.remove(&spec.name);
        if has_checkpoint || is_linked {
            host.installed.insert(adopt_unit(spec, store));
        } else {
            host.unlinked.push(Arc::new(spec));
        }
    }
    for name in without_file {
        host.installed.insert(adopt_unit(UnitSpec::best_effort(name, ""), store));
    }

    if store.is_reload_due() {
        host.outdated.extend(host.installed.keys().map(UnitName::in_systemd));
    }
    Ok(host)
}

/// Puts together a unit's whole version: the text from its file, and the manifest from its
/// checkpoint.
fn adopt_unit(spec: UnitSpec, store: &StateStore) -> InstalledUnit {
    let stored = store.load_checkpoint(&spec.name).unwrap_or_else(|error| {
        tracing::warn!("{error}");
        StoredCheckpoint::default()
    });
    let spec = spec.with_manifest(stored.manifest);
    InstalledUnit::new(Arc::new(spec), stored.checkpoint, ObservedState::default())
}
