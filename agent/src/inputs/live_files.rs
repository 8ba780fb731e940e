//! A unit's live files in one of its folders, where each lies beside its template.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fleet_artifact::{Limits, Tree};
use fleet_model::{Ports, Texts, UnitSpec};

use super::draft::Draft;
use super::error::InputError;
use super::layout::Layout;
use super::validate::{Candidate, Validator};
use crate::storage::disk::{self, DiskContext, DiskError};

pub(crate) fn read_templates(spec: &UnitSpec, folder: &Path) -> Result<Texts, DiskError> {
    let mut templates = Texts::new();
    for name in &spec.discovery().live_files {
        let text = fs::read_to_string(folder.join(name.as_str()));
        let text = text.context("read", Path::new(name.as_str()))?;
        // An editor's byte order mark is no part of the configuration.
        templates.insert(name.clone(), text.replacen('\u{feff}', "", 1));
    }
    Ok(templates)
}

pub(crate) fn are_in_place(texts: &Texts, folder: &Path) -> bool {
    texts
        .iter()
        .all(|(name, text)| disk::has_contents(&folder.join(name.as_str()), text.as_bytes()))
}

/// Replaces each file in one step. It gets the mode of its template.
pub(crate) fn write(texts: &Texts, folder: &Path) -> Result<(), DiskError> {
    for (name, text) in texts {
        let path = folder.join(name.as_str());
        let replace = || -> io::Result<()> {
            let mode = fs::metadata(folder.join(format!("{name}.j2")))?.permissions().mode();
            let temporary = disk::write_temporary(&path.with_file_name(""), text.as_bytes())?;
            fs::set_permissions(&temporary, Permissions::from_mode(mode))?;
            Ok(temporary.persist(&path)?)
        };
        // The error leaves out the folder, so that it reads the same at every try.
        replace().context("write", Path::new(name.as_str()))?;
    }
    Ok(())
}

impl Validator {
    /// Runs an installed version's `Validate=` on a copy of its folder that has these live files.
    pub async fn validate_live_files(
        &self,
        spec: &UnitSpec,
        ports: &Ports,
        folder: &Path,
        texts: &Texts,
    ) -> Result<(), InputError> {
        if spec.runtime.validations.is_empty() {
            return Ok(());
        }
        let (layout, folder, texts) = (self.layout.clone(), folder.to_owned(), texts.clone());
        let copy =
            tokio::task::spawn_blocking(move || copy_with(&layout, folder, &texts)).await??;
        let secrets = self.layout.secrets_of(&spec.name);
        let service = spec.name.quadlet_kind().map(|_| self.layout.service_folder_of(&spec.name));
        let candidate = Candidate {
            folder: Some(copy.path()),
            secrets: Some(&secrets),
            service: service.as_deref(),
            ports,
        };
        self.validate(spec, candidate).await
    }
}

fn copy_with(layout: &Layout, folder: PathBuf, texts: &Texts) -> Result<Draft, InputError> {
    layout.create()?;
    let copy = Draft::reserve(&layout.all_folders());
    let mut tree = Tree::create(copy.path(), Limits::NONE).map_err(InputError::Folder)?;
    tree.add_all_of(&folder).map_err(InputError::Folder)?;
    write(texts, copy.path())?;
    Ok(copy)
}
