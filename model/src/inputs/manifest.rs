//! The manifest: which contents and which secret values one version of a unit is given.
//!
//! Artifacts are not in it, because the unit's text has their digests.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::file::{FilePath, StoredFile, StoredFiles};
use super::secret::{Generation, SecretName, ValueId};
use crate::unit_file::digest::{ContentDigest, Sum};

/// The part of a version that its text does not show. A host keeps it, so that a restarted agent
/// can work out the whole version of what it finds running. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub files: StoredFiles,
    pub secrets: BTreeMap<SecretName, Generation>,
}

/// A file that differs between two manifests. It is `None` on a side that lacks it.
pub struct FileChange<'a> {
    pub path: &'a FilePath,
    pub old: Option<StoredFile>,
    pub new: Option<StoredFile>,
}

impl Manifest {
    /// Whether the unit is given no file and no secret.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.secrets.is_empty()
    }

    /// The digests of its files, with repeats.
    pub fn digests(&self) -> impl Iterator<Item = ContentDigest> {
        self.files.values().map(|file| file.digest)
    }

    /// What differs from this manifest to `next`, by path.
    pub fn changed_files<'a>(&'a self, next: &'a Self) -> impl Iterator<Item = FileChange<'a>> {
        let paths: BTreeSet<_> = self.files.keys().chain(next.files.keys()).collect();
        let both_sides = paths.into_iter().map(|path| FileChange {
            path,
            old: self.files.get(path).copied(),
            new: next.files.get(path).copied(),
        });
        both_sides.filter(|change| change.old != change.new)
    }

    /// The values of its secrets.
    pub fn values(&self) -> impl Iterator<Item = ValueId> {
        self.secrets.iter().map(|(name, &generation)| ValueId { name: name.clone(), generation })
    }

    /// It is `None` for an empty manifest. Versions are made from this, so a change to the method
    /// would restart units.
    pub(crate) fn digest(&self) -> Option<ContentDigest> {
        if self.is_empty() {
            return None;
        }
        // No name holds a control character, so the lines cannot run together.
        let mut digest = Sha256::new();
        for (path, file) in &self.files {
            digest.update(format!("file\t{path}\t{}\t{}\n", file.digest, file.is_executable));
        }
        for (name, generation) in &self.secrets {
            digest.update(format!("secret\t{name}\t{}\n", generation.0));
        }
        Some(Sum(digest.finalize().into()))
    }

    /// An upper bound on the bytes that it takes to store.
    pub(crate) fn stored_bytes(&self) -> usize {
        const BYTES_PER_ENTRY: usize = 56;
        let paths = self.files.keys().map(|path| path.as_str());
        let names = self.secrets.keys().map(SecretName::as_str);
        paths.chain(names).map(|name| name.len() + BYTES_PER_ENTRY).sum()
    }
}
