//! The files that are stored with a unit, and the limits on them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::name::InvalidName;
use crate::unit_file::digest::ContentDigest;

/// Only a file whose name ends in this is rendered.
pub const JINJA_SUFFIX: &str = ".j2";

/// A file is one record, and etcd takes 1.5 MiB in a request.
pub const MAX_STORED_FILE_BYTES: u64 = 1 << 20;
/// The limit on the distinct files of one unit or one stack together.
const MAX_TOTAL_BYTES: u64 = 8 << 20;
const MAX_FILES: usize = 1_000;
const MAX_PATH_BYTES: usize = 255;

/// Where a file is, inside a unit's folder. It cannot lead out of that folder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct FilePath(String);

impl FilePath {
    /// The path, with a slash between its parts and none at either end.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The path of the template that this file would be rendered from.
    pub fn template(&self) -> Option<Self> {
        format!("{self}{JINJA_SUFFIX}").parse().ok()
    }

    /// The path under which this file arrives once it is rendered, if it is a template.
    pub fn rendered(&self) -> Option<Self> {
        self.0.strip_suffix(JINJA_SUFFIX)?.parse().ok()
    }

    /// Whether `other` is this path, or lies in the folder of this path.
    pub fn covers(&self, other: &Self) -> bool {
        let rest = other.0.strip_prefix(&self.0);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

impl FromStr for FilePath {
    type Err = InvalidName;

    /// `./static/` and `static` are one path.
    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let invalid = |reason: &str| Err(InvalidName::new("path", text, reason));
        let parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if text.starts_with('/') || parts.contains(&"..") || parts.is_empty() {
            return invalid("name a file or folder beside the unit file, or below it");
        }
        if text.contains(char::is_control) {
            return invalid("it holds a control character");
        }
        let path = parts.join("/");
        if path.len() > MAX_PATH_BYTES {
            return invalid(&format!("it is longer than {MAX_PATH_BYTES} bytes"));
        }
        Ok(Self(path))
    }
}

impl TryFrom<String> for FilePath {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        text.parse()
    }
}

impl fmt::Display for FilePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// All that is known of a file without its contents. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredFile {
    pub digest: ContentDigest,
    pub size: u64,
    pub is_executable: bool,
}

/// A unit's files.
pub type StoredFiles = BTreeMap<FilePath, StoredFile>;

/// The contents of some files. Each is found by its digest, which is certain to be its own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileContents(BTreeMap<ContentDigest, Arc<[u8]>>);

impl FileContents {
    /// Adds contents, and returns what a manifest would say of a plain file that has them.
    pub fn add(&mut self, contents: impl Into<Arc<[u8]>>) -> StoredFile {
        let contents = contents.into();
        let digest = ContentDigest::of_bytes(&contents);
        let size = contents.len() as u64;
        self.0.insert(digest, contents);
        StoredFile { digest, size, is_executable: false }
    }

    pub fn get(&self, digest: &ContentDigest) -> Option<&Arc<[u8]>> {
        self.0.get(digest)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ContentDigest, &Arc<[u8]>)> {
        self.0.iter()
    }

    /// Adds all of another set.
    pub fn merge(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }

    /// The contents as messages carry them.
    pub fn to_list(&self) -> Vec<Vec<u8>> {
        self.0.values().map(|contents| contents.to_vec()).collect()
    }
}

impl<T: Into<Arc<[u8]>>> FromIterator<T> for FileContents {
    fn from_iter<I: IntoIterator<Item = T>>(list: I) -> Self {
        let mut all = Self::default();
        for contents in list {
            all.add(contents);
        }
        all
    }
}

/// Files are more, or larger, than the cluster stores.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}. Put what is large in an archive on a web server, and name that with Artifact=")]
pub struct TooLargeToStore(String);

/// Counts files against the limits one by one, so that too many are refused before they are read.
#[derive(Default)]
pub struct FileBudget {
    files: usize,
    bytes: u64,
}

impl FileBudget {
    /// Counts one more file, and fails if that goes past a limit.
    pub fn spend(&mut self, path: impl fmt::Display, size: u64) -> Result<(), TooLargeToStore> {
        self.files += 1;
        self.bytes = self.bytes.saturating_add(size);
        let excess = if size > MAX_STORED_FILE_BYTES {
            format!(
                "{path} is over {} MiB, the limit on a stored file",
                MAX_STORED_FILE_BYTES >> 20
            )
        } else if self.bytes > MAX_TOTAL_BYTES {
            format!("with {path}, the stored files are over {} MiB in all", MAX_TOTAL_BYTES >> 20)
        } else if self.files > MAX_FILES {
            format!("with {path}, there are more than {MAX_FILES} stored files")
        } else {
            return Ok(());
        };
        Err(TooLargeToStore(excess))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> FilePath {
        text.parse().unwrap()
    }

    #[test]
    fn spellings_of_one_path_are_equal() {
        assert_eq!(path("./static//css/"), path("static/css"));
    }

    #[test]
    fn no_path_leads_out_of_its_folder() {
        for text in ["", ".", "/etc/passwd", "../x", "a/../../x", "a\nb"] {
            assert!(text.parse::<FilePath>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_folder_covers_its_files_and_not_its_namesakes() {
        assert!(path("static").covers(&path("static/a")));
        assert!(path("static").covers(&path("static")));
        assert!(!path("static").covers(&path("static2/a")));
    }

    #[test]
    fn each_limit_is_reached_before_it_is_passed() {
        let spend = |count, size| {
            let mut budget = FileBudget::default();
            (0..count).all(|_| budget.spend("a", size).is_ok())
        };
        assert!(spend(8, 1 << 20) && spend(1_000, 0));
        assert!(!spend(9, 1 << 20) && !spend(1_001, 0) && !spend(1, (1 << 20) + 1));
    }
}
