//! How a change alters a unit's files and secrets.

use std::collections::BTreeMap;
use std::time::Duration;

use fleet_model::stack::Change;
use fleet_model::{FileChange, FileContents, Manifest, StoredFile, Version};
use similar::TextDiff;

/// After this long, the diff of two large and very different files is made coarser.
const DIFF_TIME_LIMIT: Duration = Duration::from_secs(1);

/// One file or secret that differs.
pub struct InputDiff {
    /// A path, or words such as "secret db-password".
    pub name: String,
    /// A unified diff, or a line in words. It never holds a secret's value.
    pub diff: String,
}

/// The diffs that have been worked out, by old and new version. A template's instances share theirs.
#[derive(Default)]
pub struct InputDiffs(BTreeMap<[Version; 2], Vec<InputDiff>>);

impl InputDiffs {
    /// There are none unless the unit exists both before and after.
    pub fn of(&mut self, change: &Change, contents: &FileContents) -> &[InputDiff] {
        let (Some(before), Some(after)) = (&change.before, &change.after) else { return &[] };
        let known = self.0.entry([before.file.version(), after.file.version()]);
        known.or_insert_with(|| compare(before.file.manifest(), after.file.manifest(), contents))
    }
}

fn compare(old: &Manifest, new: &Manifest, contents: &FileContents) -> Vec<InputDiff> {
    let files = old.changed_files(new).map(|change| InputDiff {
        name: change.path.to_string(),
        diff: file_diff(&change, contents),
    });
    let secrets = new.secrets.iter().filter_map(|(name, generation)| {
        let earlier = old.secrets.get(name).filter(|earlier| *earlier != generation)?;
        let diff =
            format!("-the value of {}\n+the value of {}\n", earlier.date(), generation.date());
        Some(InputDiff { name: format!("secret {name}"), diff })
    });
    files.chain(secrets).collect()
}

fn file_diff(FileChange { old, new, .. }: &FileChange, contents: &FileContents) -> String {
    let text = |file: &Option<StoredFile>| match file {
        Some(file) => {
            str::from_utf8(contents.get(&file.digest)?).ok().filter(|it| !it.contains('\0'))
        }
        None => Some(""),
    };
    let lines = text(old).zip(text(new)).map(|(old, new)| {
        TextDiff::configure()
            .timeout(DIFF_TIME_LIMIT)
            .diff_lines(old, new)
            .unified_diff()
            .to_string()
    });
    let is_executable = |file: &Option<StoredFile>| file.is_some_and(|file| file.is_executable);
    match lines.filter(|lines| !lines.is_empty()) {
        Some(lines) if is_executable(old) == is_executable(new) => lines,
        lines => format!("-{}\n+{}\n{}", describe(old), describe(new), lines.unwrap_or_default()),
    }
}

fn describe(file: &Option<StoredFile>) -> String {
    let Some(StoredFile { digest, size, is_executable }) = file else { return "(no file)".into() };
    let mode = if *is_executable { ", executable" } else { "" };
    format!("(size {size}, sha256 {:.12}{mode})", digest.to_string())
}
