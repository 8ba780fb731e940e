//! Removes the files, artifacts and secrets that nothing on the machine needs any more.
//!
//! This runs in the agent's loop, where the units that are being prepared are known. It only renames,
//! and what it has renamed is deleted in the background.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fleet_model::stack::StackName;
use fleet_model::{PinId, UnitSpec};
use serde::{Deserialize, Serialize};

use super::artifacts;
use super::draft::{discard, is_draft};
use super::layout::Layout;
use crate::settings::AgentSettings;
use crate::storage::disk::{self, DiskError, log_failure};
use crate::storage::versioned;

/// The artifacts of this many versions are kept for each unit, so that an undo needs no server.
const RECENT_VERSIONS: usize = 3;

/// The keys of each version's artifacts, oldest first, by template or lone unit. This is a stored
/// format.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Recent {
    units: BTreeMap<String, Vec<BTreeSet<String>>>,
}

pub(crate) struct Collector {
    layout: Layout,
    retention: Duration,
    recent: Recent,
    saved: Recent,
    /// When each entry of the caches was first found unused. A new daemon starts again.
    unused_since: BTreeMap<PathBuf, Instant>,
}

impl Collector {
    /// Also removes what an earlier daemon has left half done.
    pub fn open(settings: &AgentSettings) -> Self {
        let layout = Layout::new(settings);
        let with_drafts = [
            layout.files(),
            layout.artifacts(),
            layout.sealed_secrets(),
            layout.all_folders(),
            layout.links(),
            layout.all_secrets(),
            layout.validations(),
            layout.all_services(),
        ];
        for path in with_drafts.iter().flat_map(|folder| list(folder)).filter(|path| is_draft(path))
        {
            log_failure(discard(&path));
        }
        let recent: Recent = versioned::read(&layout.recent_artifacts()).unwrap_or_else(|error| {
            tracing::warn!("{error}");
            Recent::default()
        });
        let retention = settings.cache_retention;
        Self { layout, retention, saved: recent.clone(), recent, unused_since: BTreeMap::new() }
    }

    /// Flushes the artifacts of adopted units, in case the last daemon has ended before it could.
    pub fn flush_adopted<'a>(&self, adopted: impl Iterator<Item = &'a UnitSpec>) {
        let all = adopted.flat_map(|spec| &spec.runtime.artifacts);
        let unflushed = all.filter(|artifact| artifacts::needs_flush(&self.layout, artifact));
        for entry in BTreeSet::from_iter(unflushed.map(|artifact| self.layout.artifact(artifact))) {
            log_failure(artifacts::flush_in_background(entry));
        }
    }

    /// Notes that the version has been installed.
    pub fn note_installed(&mut self, spec: &UnitSpec) {
        let keys: BTreeSet<_> = spec.runtime.artifacts.iter().map(Layout::artifact_key).collect();
        if keys.is_empty() {
            return;
        }
        let versions = self.recent.units.entry(StackName::of(&spec.name).to_string()).or_default();
        versions.retain(|earlier| *earlier != keys);
        versions.push(keys);
        versions.drain(..versions.len().saturating_sub(RECENT_VERSIONS));
    }

    /// `present` are all the versions that are installed or wanted.
    pub fn collect(&mut self, present: &[&UnitSpec], now: Instant) {
        if !self.recent.units.is_empty() {
            let families: BTreeSet<_> =
                present.iter().map(|spec| StackName::of(&spec.name).to_string()).collect();
            self.recent.units.retain(|family, _| families.contains(family));
        }
        log_failure(self.save_recent());

        let needed = self.needed(present);
        let unneeded = |folder: PathBuf| {
            list(&folder)
                .into_iter()
                .filter(|path| !needed.contains(path) && !is_being_written(path))
        };
        // A secret is not worth keeping in case it is needed, and a folder is quick to make again.
        let mut garbage: Vec<_> = [self.layout.sealed_secrets(), self.layout.all_folders()]
            .into_iter()
            .flat_map(unneeded)
            .collect();

        let earlier = std::mem::take(&mut self.unused_since);
        for path in [self.layout.files(), self.layout.artifacts(), self.layout.pins()]
            .into_iter()
            .flat_map(unneeded)
        {
            let since = earlier.get(&path).copied().unwrap_or(now);
            if now - since >= self.retention {
                garbage.push(path);
            } else {
                self.unused_since.insert(path, since);
            }
        }
        for path in garbage {
            log_failure(discard(&path));
        }
    }

    fn needed(&self, present: &[&UnitSpec]) -> BTreeSet<PathBuf> {
        let layout = &self.layout;
        let recent = self.recent.units.values().flatten().flatten();
        let mut needed: BTreeSet<_> = recent.map(|key| layout.artifacts().join(key)).collect();
        for spec in present.iter().filter(|spec| spec.has_inputs()) {
            let manifest = spec.file.manifest();
            needed.insert(layout.folders_of(&spec.name));
            needed.extend(PinId::of(&spec.name, &spec.file).map(|id| layout.pin(&id)));
            needed.extend(manifest.digests().map(|digest| layout.file(&digest)));
            needed.extend(manifest.values().map(|id| layout.sealed_secret(&id)));
            needed.extend(spec.runtime.artifacts.iter().map(|artifact| layout.artifact(artifact)));
        }
        needed
    }

    fn save_recent(&mut self) -> Result<(), DiskError> {
        if self.recent != self.saved {
            versioned::write_lasting(&self.layout.recent_artifacts(), &self.recent)?;
            self.saved = self.recent.clone();
        }
        Ok(())
    }
}

/// The temporary name of a file that is being replaced begins with a dot.
pub(crate) fn is_being_written(path: &Path) -> bool {
    is_draft(path) || disk::file_name(path).is_some_and(|name| name.starts_with('.'))
}

/// A folder is missing until the first unit needs it.
pub(crate) fn list(folder: &Path) -> Vec<PathBuf> {
    if !folder.exists() {
        return Vec::new();
    }
    disk::list(folder).unwrap_or_else(|error| {
        tracing::warn!("{error}");
        Vec::new()
    })
}
