//! Gives Podman's generator its input, and reads the services that it makes.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use fleet_model::{GeneratedService, UnitName};

use super::error::QuadletError;
use super::podman::{LOCAL_TIMEOUT, Podman, run};
use crate::inputs::draft::Draft;
use crate::inputs::layout::{Access, Layout, create_folder};
use crate::settings::SystemdScope;
use crate::storage::disk::{self, DiskContext};

/// What one run of the generator has made.
pub(super) struct Generated {
    workspace: Draft,
    /// What the generator has said of the files that it has refused.
    complaint: String,
}

/// Runs the generator on these texts, in a folder that only the daemon can read.
pub(super) async fn generate(
    podman: &Podman,
    scope: SystemdScope,
    layout: &Layout,
    sources: &BTreeMap<UnitName, String>,
) -> Result<Generated, QuadletError> {
    let workspace = Draft::create(&layout.all_services(), Access::Daemon)?;
    let (input, output) = (workspace.path().join("input"), workspace.path().join("output"));
    create_folder(&input, Access::Daemon)?;
    create_folder(&output, Access::Daemon)?;
    for (name, text) in sources {
        // The error names the folder that stays, so that it reads the same at every try.
        fs::write(input.join(name.generator_file_name()), text)
            .context("write", &layout.all_services())?;
    }

    let ended = run(&mut podman.generator(scope, &input, &output), LOCAL_TIMEOUT).await?;
    let complaint = match complaint(&String::from_utf8_lossy(&ended.stderr), &input) {
        said if said.is_empty() => {
            format!("it has made no service, and ended with {}", ended.status)
        }
        said => said,
    };
    Ok(Generated { workspace, complaint })
}

impl Generated {
    /// The generator's exit status does not say which file it has refused, but that has no service.
    pub fn service_of(&self, unit: &UnitName) -> Result<GeneratedService, QuadletError> {
        let path = self.workspace.path().join("output").join(unit.in_systemd().as_str());
        let text = disk::read_if_present(&path)?;
        let text = text.ok_or_else(|| QuadletError::Refused(self.complaint.clone()))?;
        GeneratedService::parse(text).map_err(|problem| QuadletError::Refused(problem.to_string()))
    }
}

/// The generator's errors, without its process ID and its folder, which differ at every try.
fn complaint(log: &str, input: &Path) -> String {
    let log = log.replace(&format!("{}/", input.display()), "");
    let messages = log.lines().map(|line| line.split_once("]: ").map_or(line, |(_, rest)| rest));
    let errors: Vec<_> = messages.filter(|message| !message.starts_with("Warning")).collect();
    errors.join("; ")
}
