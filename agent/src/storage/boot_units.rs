//! The file from which a machine starts units when it boots while the control plane is down.

use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fleet_model::{
    DesiredState, Intent, MachineId, Manifest, Nonce, Problem, Reading, Unit, UnitFile, UnitName,
    UnitSpec,
};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::disk::{DiskContext, DiskError, log_failure, remove_if_present};
use super::versioned;
use crate::state::BootUnits;

const FILE_NAME: &str = "boot-units";

/// The file's contents. This is a stored format.
#[derive(Default, Serialize, Deserialize)]
struct Saved {
    /// A copy of this disk that has been given another machine ID must start nothing.
    machine: Option<MachineId>,
    units: Vec<SavedUnit>,
    templates: Vec<SavedSpec>,
}

#[derive(Serialize, Deserialize)]
struct SavedUnit {
    #[serde(flatten)]
    spec: SavedSpec,
    state: DesiredState,
    /// With these two, the unit is seen to be as the cluster wants it, and so is not restarted.
    run: Nonce,
    request: Nonce,
}

#[derive(Serialize, Deserialize)]
struct SavedSpec {
    name: UnitName,
    text: String,
    systemd_reading: bool,
    #[serde(default, skip_serializing_if = "Manifest::is_empty")]
    manifest: Manifest,
}

impl SavedSpec {
    fn of(spec: &UnitSpec) -> Self {
        Self {
            name: spec.name.clone(),
            text: spec.file.text().to_owned(),
            systemd_reading: spec.file.reading().needs_mark(),
            manifest: spec.file.manifest().clone(),
        }
    }

    fn parse(self) -> Result<Arc<UnitSpec>, Problem> {
        let file = UnitFile::parse_as(self.text, Reading::of_stored(self.systemd_reading))?;
        let spec = UnitSpec::new(self.name, Arc::new(file))?;
        Ok(Arc::new(spec.with_manifest(self.manifest)))
    }
}

impl SavedUnit {
    fn of(Unit { spec, intent }: &Unit) -> Self {
        let Intent { state, run, request, .. } = *intent;
        Self { spec: SavedSpec::of(spec), state, run, request }
    }

    fn parse(self) -> Result<Unit, Problem> {
        let spec = self.spec.parse()?;
        let intent =
            Intent { run: self.run, ..Intent::new(spec.file.id(), self.state, self.request) };
        Ok(Unit { spec, intent })
    }
}

/// Reads what was last saved for this machine. With no file, there are no units.
pub(crate) fn load(folder: &Path, machine: &MachineId) -> Result<BootUnits, DiskError> {
    let path = folder.join(FILE_NAME);
    let saved: Saved = versioned::read(&path)?;
    if saved.machine.as_ref() != Some(machine) {
        return Ok(BootUnits::default());
    }
    let parse = || -> Result<_, Problem> {
        let units = saved.units.into_iter().map(SavedUnit::parse).collect::<Result<_, _>>()?;
        let templates =
            saved.templates.into_iter().map(SavedSpec::parse).collect::<Result<_, _>>()?;
        Ok(BootUnits { units, templates })
    };
    parse().map_err(io::Error::other).context("read", &path)
}

/// Saves each change at once. This runs as a task of its own, so that a slow disk holds up no unit.
/// While `latest` is `None`, the agent has heard nothing from the cluster, and the file stands.
pub(crate) async fn keep_saving(
    folder: PathBuf,
    machine: MachineId,
    mut latest: watch::Receiver<Option<BootUnits>>,
) -> Infallible {
    while latest.changed().await.is_ok() {
        let Some(boot) = latest.borrow_and_update().clone() else { continue };
        let path = folder.join(FILE_NAME);
        let machine = machine.clone();
        if let Err(error) = tokio::task::spawn_blocking(move || save(&path, machine, &boot)).await {
            tracing::error!("the units to start at boot were not saved: {error}");
        }
    }
    // The agent has gone, and this task is about to be dropped.
    std::future::pending().await
}

fn save(path: &Path, machine: MachineId, boot: &BootUnits) {
    let saved = Saved {
        machine: Some(machine),
        units: boot.units.iter().map(SavedUnit::of).collect(),
        templates: boot.templates.iter().map(|spec| SavedSpec::of(spec)).collect(),
    };
    if let Err(error) = versioned::write_lasting(path, &saved) {
        tracing::error!("{error}; this machine will start nothing if it boots alone");
        // The old file may name a unit that has since moved away.
        log_failure(remove_if_present(path));
    }
}
