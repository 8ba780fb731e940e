//! Writes files into a folder, whatever their names, and nowhere else.
//!
//! An entry's parents must be folders that this tree has made itself, and a file is always made anew.
//! So no write goes through a link, wherever that points. Owners and special modes are not kept.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use nix::sys::statvfs::statvfs;
use walkdir::WalkDir;

use crate::error::FetchError;

const FOLDER_MODE: u32 = 0o755;
const PROGRAM_MODE: u32 = 0o555;
const FILE_MODE: u32 = 0o444;
const BUFFER_BYTES: usize = 256 * 1024;

/// Running units need the disk too, so a twentieth of it is left free, or this much if that is less.
const MOST_RESERVED_BYTES: u64 = 1 << 30;
/// How much is written between two looks at the free space.
const BYTES_BETWEEN_CHECKS: u64 = 1 << 20;

/// How much a tree may hold.
#[derive(Clone, Copy)]
pub struct Limits {
    pub bytes: u64,
    pub entries: u64,
}

impl Limits {
    /// For a tree that is made of what has been checked already.
    pub const NONE: Self = Self { bytes: u64::MAX, entries: u64::MAX };
}

/// A folder that is being filled. A later entry replaces an earlier one of the same name.
pub struct Tree {
    root: PathBuf,
    folders: HashSet<PathBuf>,
    limits: Limits,
    used: Limits,
    next_check_at: u64,
    buffer: Vec<u8>,
}

impl Tree {
    /// Makes the folder, which must not exist.
    pub fn create(root: &Path, limits: Limits) -> Result<Self, FetchError> {
        create_folder(root)?;
        Ok(Self {
            root: root.to_owned(),
            folders: HashSet::from([root.to_owned()]),
            limits,
            used: Limits { bytes: 0, entries: 0 },
            next_check_at: BYTES_BETWEEN_CHECKS,
            buffer: vec![0; BUFFER_BYTES],
        })
    }

    pub fn add_folder(&mut self, name: &Path) -> Result<(), FetchError> {
        self.make_folders(&self.resolve(name)?, name)
    }

    /// Adds a file that nobody may write to, and returns it.
    pub fn add_file(
        &mut self,
        name: &Path,
        is_executable: bool,
        contents: impl Read,
    ) -> Result<File, FetchError> {
        let mut file = File::create_new(self.make_way(name)?).map_err(FetchError::of_disk)?;
        self.copy(contents, &mut file)?;
        let mode = if is_executable { PROGRAM_MODE } else { FILE_MODE };
        file.set_permissions(Permissions::from_mode(mode)).map_err(FetchError::of_disk)?;
        Ok(file)
    }

    /// The link may point anywhere, as a virtual environment's does to the host's interpreter.
    pub fn add_symlink(&mut self, name: &Path, target: &Path) -> Result<(), FetchError> {
        symlink(target, self.make_way(name)?).map_err(FetchError::of_disk)
    }

    /// Gives a second name to an earlier entry.
    pub fn add_hard_link(&mut self, name: &Path, original: &Path) -> Result<(), FetchError> {
        let source = self.resolve(original)?;
        let is_in_tree = source.parent().is_some_and(|parent| self.folders.contains(parent));
        if !is_in_tree || !source.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
            return Err(bad_entry(name, "links to a file that is not in the archive"));
        }
        fs::hard_link(source, self.make_way(name)?).map_err(FetchError::of_disk)
    }

    /// Adds all that is in another tree, by hard links, which take no time and no room.
    pub fn add_all_of(&mut self, other: &Path) -> Result<(), FetchError> {
        for entry in WalkDir::new(other).min_depth(1) {
            let entry = entry.map_err(|error| FetchError::of_disk(error.into()))?;
            let name = entry.path().strip_prefix(other).unwrap_or(entry.path());
            if entry.file_type().is_dir() {
                self.add_folder(name)?;
            } else {
                fs::hard_link(entry.path(), self.make_way(name)?).map_err(FetchError::of_disk)?;
            }
        }
        Ok(())
    }

    /// Copies within the limit on bytes, and while the disk has room to spare.
    pub(crate) fn copy(
        &mut self,
        mut contents: impl Read,
        file: &mut File,
    ) -> Result<(), FetchError> {
        loop {
            let length = contents.read(&mut self.buffer).map_err(FetchError::of_archive)?;
            if length == 0 {
                return Ok(());
            }
            self.used.bytes += length as u64;
            if self.used.bytes > self.limits.bytes {
                return Err(FetchError::TooLarge(self.limits.bytes));
            }
            if self.used.bytes >= self.next_check_at {
                self.next_check_at = self.used.bytes + BYTES_BETWEEN_CHECKS;
                check_room(&self.root)?;
            }
            file.write_all(&self.buffer[..length]).map_err(FetchError::of_disk)?;
        }
    }

    /// What has been written so far no longer counts against the limit.
    pub(crate) fn reset_bytes(&mut self) {
        self.used.bytes = 0;
        self.next_check_at = BYTES_BETWEEN_CHECKS;
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    fn resolve(&self, name: &Path) -> Result<PathBuf, FetchError> {
        let mut path = self.root.clone();
        for part in name.components() {
            match part {
                Component::Normal(part) => path.push(part),
                Component::CurDir => {}
                _ => return Err(bad_entry(name, "leads out of the folder")),
            }
        }
        Ok(path)
    }

    /// Makes the entry's parents, removes any earlier entry, and returns the entry's path.
    fn make_way(&mut self, name: &Path) -> Result<PathBuf, FetchError> {
        let path = self.resolve(name)?;
        if self.folders.contains(&path) {
            return Err(bad_entry(name, "is both a file and a folder"));
        }
        self.make_folders(path.parent().unwrap_or(&path), name)?;
        self.count_entry()?;
        match fs::remove_file(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(FetchError::of_disk(error)),
            _ => Ok(path),
        }
    }

    fn make_folders(&mut self, path: &Path, name: &Path) -> Result<(), FetchError> {
        let missing: Vec<_> =
            path.ancestors().take_while(|it| !self.folders.contains(*it)).collect();
        for folder in missing.into_iter().rev() {
            if folder.symlink_metadata().is_ok() {
                return Err(bad_entry(name, "would be written through a link or a file"));
            }
            self.count_entry()?;
            create_folder(folder)?;
            self.folders.insert(folder.to_owned());
        }
        Ok(())
    }

    fn count_entry(&mut self) -> Result<(), FetchError> {
        self.used.entries += 1;
        if self.used.entries > self.limits.entries {
            return Err(FetchError::BadArchive(format!(
                "it has over {} entries",
                self.limits.entries
            )));
        }
        Ok(())
    }
}

/// Any user may enter it, whatever the umask.
fn create_folder(path: &Path) -> Result<(), FetchError> {
    let set_mode = |()| fs::set_permissions(path, Permissions::from_mode(FOLDER_MODE));
    fs::create_dir(path).and_then(set_mode).map_err(FetchError::of_disk)
}

fn check_room(folder: &Path) -> Result<(), FetchError> {
    let disk = statvfs(folder).map_err(|error| FetchError::of_disk(io::Error::from(error)))?;
    let reserved = MOST_RESERVED_BYTES.min(disk.blocks() / 20 * disk.fragment_size());
    if disk.blocks_available().saturating_mul(disk.fragment_size()) < reserved {
        return Err(FetchError::DiskFull);
    }
    Ok(())
}

pub(crate) fn bad_entry(name: &Path, why: &str) -> FetchError {
    FetchError::BadArchive(format!("{:.200} {why}", name.to_string_lossy()))
}
