//! What a unit is given besides its text, and what follows from that for its machine.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::spec::UnitSpec;
use crate::inputs::file::{FileBudget, FilePath, StoredFile, StoredFiles, TooLargeToStore};
use crate::inputs::manifest::Manifest;
use crate::inputs::secret::SecretName;
use crate::name::UnitName;
use crate::options::runtime::OnFileChange;
use crate::options::table::SECTION;
use crate::problem::Problem;
use crate::quadlet::mentions::{Mention, file_of, own_options, referenced_units};
use crate::text::words::words;
use crate::unit_file::option::UnitOption;
use crate::unit_file::syntax::Syntax;

/// The options of `[Service]` that `Validate=` runs under too.
const VALIDATION_OPTIONS: [&str; 5] =
    ["User", "Group", "SupplementaryGroups", "DynamicUser", "Environment"];

/// Why a unit cannot be given the files that it names.
#[derive(Debug, thiserror::Error)]
pub enum InvalidFiles {
    #[error("it names the file {0}, which has not come with it")]
    Missing(FilePath),
    #[error("two files would arrive as {0}")]
    Repeated(FilePath),
    #[error(
        "{0} starts for each connection, so it can have no files, secrets, ports or Uses=; give its socket the files and the port"
    )]
    PerConnection(UnitName),
    #[error(transparent)]
    TooLarge(#[from] TooLargeToStore),
}

impl UnitSpec {
    /// The same unit, with this manifest in place of its own.
    pub fn with_manifest(&self, manifest: Manifest) -> Self {
        if *self.file.manifest() == manifest {
            return self.clone();
        }
        Self { file: Arc::new(self.file.with_manifest(manifest)), ..self.clone() }
    }

    /// Those of the offered files that the unit's `File=` names.
    pub fn select_files(&self, offered: &StoredFiles) -> Result<StoredFiles, InvalidFiles> {
        let mut selected = StoredFiles::new();
        for named in &self.runtime.files {
            let mut covered = offered.iter().filter(|(path, _)| named.covers(path)).peekable();
            if covered.peek().is_none() {
                return Err(InvalidFiles::Missing(named.clone()));
            }
            selected.extend(covered.map(|(path, file)| (path.clone(), *file)));
        }
        let mut rendered = self.discovery().live_files.iter().filter_map(FilePath::rendered);
        if let Some(taken) = rendered.find(|it| selected.contains_key(it)) {
            return Err(InvalidFiles::Repeated(taken));
        }
        let mut budget = FileBudget::default();
        for (path, file) in &selected {
            budget.spend(path, file.size)?;
        }
        Ok(selected)
    }

    /// What keeps [`Self::select_files`] from succeeding, as a problem of the unit's file.
    pub fn problem_with_files(&self, offered: &StoredFiles) -> Option<Problem> {
        let why = self.select_files(offered).err()?;
        let InvalidFiles::Missing(path) = &why else {
            return Some(Problem::error(why.to_string(), "name fewer files"));
        };
        let message =
            format!("there is no file {path} beside the unit file, and no folder with files in it");
        let help = if self.quadlet_references().values().any(|file| file == path) {
            "put it or a link to it there, or name it in the same command"
        } else {
            "check the name; it is found from the unit file's own folder"
        };
        let problem = Problem::error(message, help);
        let mut options = self.file.options().iter();
        let option = options.find(|option| files_named_by(option).contains(path));
        Some(Problem { span: option.map(|option| option.span.clone()), ..problem })
    }

    /// Whether the unit has a folder of files on its machine.
    pub fn has_folder(&self) -> bool {
        !self.runtime.files.is_empty() || !self.runtime.artifacts.is_empty()
    }

    /// Whether its machine must fetch or check anything before the unit is installed.
    pub fn has_inputs(&self) -> bool {
        self.has_folder()
            || !self.runtime.secrets.is_empty()
            || !self.runtime.validations.is_empty()
            || !self.file.manifest().is_empty()
            || self.name.quadlet_kind().is_some()
    }

    /// Whether systemd can make instances of this template by itself. The agent gives those nothing.
    pub fn can_serve_connections(&self) -> bool {
        !self.has_inputs() && self.runtime.discovery.is_none()
    }

    /// The secrets that it is given, and those that its machine fetches things with.
    pub fn secret_names(&self) -> impl Iterator<Item = &SecretName> {
        let given = self.runtime.secrets.iter().map(|secret| &secret.name);
        given.chain(self.download_secrets())
    }

    /// The secrets for its artifacts and its image. They are no part of its version.
    pub fn download_secrets(&self) -> impl Iterator<Item = &SecretName> {
        let of_artifacts = self.runtime.artifacts.iter().flat_map(|artifact| &artifact.secret);
        of_artifacts.chain(&self.runtime.pull_secret)
    }

    /// The Quadlet units that its file refers to, each with the file that has come along for it.
    pub fn quadlet_references(&self) -> BTreeMap<UnitName, FilePath> {
        let with_file = |name: UnitName| Some((name.clone(), file_of(name.as_str()).parse().ok()?));
        referenced_units(&self.name, &self.file).into_iter().filter_map(with_file).collect()
    }

    /// The files that Podman reads only when the unit starts, or mounts one by one. A reload would
    /// leave the container with the old ones.
    fn files_fixed_at_start(&self) -> impl Iterator<Item = (&FilePath, &StoredFile)> {
        let mentions = own_options(&self.name, &self.file).flat_map(Mention::all_in);
        let named: Vec<_> = mentions.filter_map(|mention| mention.file()?.ok()).collect();
        let files = self.file.manifest().files.iter();
        files.filter(move |(path, _)| named.iter().any(|it| it.covers(path)))
    }

    /// Whether a process that was started as `running` can become this version with no restart.
    pub fn can_reload_from(&self, running: &Self) -> bool {
        self.runtime.on_file_change == OnFileChange::Reload
            && self.file.hash() == running.file.hash()
            && self.file.manifest().secrets == running.file.manifest().secrets
            && self.files_fixed_at_start().eq(running.files_fixed_at_start())
    }

    /// The assignments that make another service run as this one's user, with its variables.
    pub fn validation_options(&self) -> Vec<String> {
        let options = self.file.in_force("Service");
        let shared = options.filter(|option| VALIDATION_OPTIONS.contains(&option.name.as_str()));
        shared
            .map(|option| format!("{}={}", option.name, self.name.expand(&option.value)))
            .collect()
    }
}

/// Every path that the text names beside itself, even if it has faults or is a Jinja template. A
/// client reads these files, and sends them with the text.
pub fn named_files(text: &str) -> BTreeSet<FilePath> {
    if !["File", "[Container]", "[Pod]", "[Volume]"].iter().any(|word| text.contains(word)) {
        return BTreeSet::new();
    }
    let without_jinja = remove_between(&remove_between(text, "{#", "#}"), "{%", "%}");
    let options = [text, &without_jinja].into_iter().flat_map(|text| Syntax::read(text).options);
    let mut paths = BTreeSet::new();
    for option in options {
        let named = files_named_by(&option);
        // Podman knows a file by its name as rendered, and a stack may have only its template.
        if option.section != SECTION {
            paths.extend(named.iter().filter_map(FilePath::template));
        }
        paths.extend(named);
    }
    paths
}

fn files_named_by(option: &UnitOption) -> Vec<FilePath> {
    if option.section == SECTION && matches!(&*option.name, "File" | "LiveFile") {
        let terms = words(&option.value).unwrap_or_default();
        return terms.iter().filter_map(|term| term.parse().ok()).collect();
    }
    Mention::all_in(option).into_iter().filter_map(|mention| mention.file()?.ok()).collect()
}

fn remove_between(text: &str, open: &str, close: &str) -> String {
    let mut pieces = text.split(open);
    let first = pieces.next().unwrap_or_default();
    let rest = pieces.map(|piece| piece.split_once(close).map_or(piece, |(_, after)| after));
    std::iter::once(first).chain(rest).collect()
}
