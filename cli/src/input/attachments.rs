//! Reading the files that a unit's `File=` names.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fleet_model::{
    FileBudget, FileContents, FilePath, MAX_STORED_FILE_BYTES, StoredFile, StoredFiles, named_files,
};
use walkdir::{DirEntry, WalkDir};

use crate::output::complain;

/// The files that come with a unit's text.
#[derive(Clone, Default)]
pub(crate) struct Attachments {
    pub files: StoredFiles,
    /// It is empty for a unit that is stored already, as the cluster has its files.
    pub contents: FileContents,
}

impl Attachments {
    /// Reads what the text names, from the folder of the unit file at `unit_file`. A name that has no
    /// file is passed over, because only the rendered text shows whether it is needed.
    pub fn read(unit_file: &Path, text: &str) -> Result<Self> {
        let folder = unit_file.with_file_name("");
        let mut attachments = Self::default();
        let mut budget = FileBudget::default();
        for named in named_files(text) {
            let top = folder.join(named.as_str());
            if top.symlink_metadata().is_err() {
                continue;
            }
            let walk = WalkDir::new(top).follow_links(true).sort_by_file_name();
            for entry in
                walk.into_iter().filter_entry(|entry| entry.depth() == 0 || !is_litter(entry))
            {
                let entry = entry
                    .with_context(|| format!("cannot read a file of {}", unit_file.display()))?;
                if !entry.file_type().is_dir() {
                    attachments.add(&folder, entry.path(), &mut budget)?;
                }
            }
        }
        Ok(attachments)
    }

    fn add(&mut self, folder: &Path, path: &Path, budget: &mut FileBudget) -> Result<()> {
        let shown = path.display();
        let relative = path.strip_prefix(folder)?.to_str();
        let relative: FilePath =
            relative.with_context(|| format!("the name of {shown} is not UTF-8"))?.parse()?;
        if self.files.contains_key(&relative) {
            return Ok(());
        }
        let cannot_read = || format!("cannot read {shown}");
        let metadata = path.metadata().with_context(cannot_read)?;
        ensure!(metadata.is_file(), "{shown} is neither a file nor a folder");
        budget.spend(&shown, metadata.len())?;

        // The file may be growing, and the daemon refuses one that is then too large.
        let mut contents = Vec::new();
        let file = File::open(path).with_context(cannot_read)?;
        file.take(MAX_STORED_FILE_BYTES + 1)
            .read_to_end(&mut contents)
            .with_context(cannot_read)?;
        let is_executable = metadata.permissions().mode() & 0o111 != 0;
        if is_executable && has_crlf_shebang(&contents) {
            complain!("WARNING: {shown} cannot be run, as its #! line ends in a carriage return");
        }
        self.files.insert(relative, StoredFile { is_executable, ..self.contents.add(contents) });
        Ok(())
    }
}

/// The kernel takes the carriage return for a part of the interpreter's name.
fn has_crlf_shebang(contents: &[u8]) -> bool {
    let first_line = contents.split(|byte| *byte == b'\n').next().unwrap_or_default();
    first_line.starts_with(b"#!") && first_line.ends_with(b"\r")
}

/// Whether an editor, git or a file manager has left it in a folder. Such a file comes and goes, and
/// would restart the unit each time.
fn is_litter(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_swap_file =
        name.starts_with('.') && [".swp", ".swo"].iter().any(|it| name.ends_with(it));
    let is_from_emacs = name.starts_with(".#") || (name.starts_with('#') && name.ends_with('#'));
    [".git", ".DS_Store"].contains(&&*name) || name.ends_with('~') || is_swap_file || is_from_emacs
}
