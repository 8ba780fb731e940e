//! Reading the text of a unit file or a stack file.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use fleet_model::{MAX_FILE_BYTES, Problem, UnitSpec};

use super::attachments::Attachments;

/// A text, and where it came from.
#[derive(Clone)]
pub(crate) struct SourceText {
    /// A path, or words such as "the stored web@.service". It is only for messages.
    pub origin: String,
    pub contents: String,
    /// The files that its `File=` names. The instances of a template share them.
    pub attachments: Rc<Attachments>,
}

impl SourceText {
    /// Reads the file, if it exists. Of a file that is too large, only enough is read to show that.
    pub(super) fn read(path: &Path) -> Result<Option<Self>> {
        let origin = path.display().to_string();
        let bytes = match read_up_to(path, MAX_FILE_BYTES as u64 + 1) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result.with_context(|| format!("cannot read {origin}"))?,
        };
        let contents = match String::from_utf8(bytes) {
            Ok(contents) => contents,
            // It was cut short, perhaps inside a character. The check of its size will refuse it.
            Err(error) if error.as_bytes().len() > MAX_FILE_BYTES => {
                String::from_utf8_lossy(error.as_bytes()).into()
            }
            Err(error) => {
                let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
                let line = valid.split(|&byte| byte == b'\n').count();
                bail!("{origin}:{line}: this is not UTF-8 text; save the file as UTF-8");
            }
        };
        Ok(Some(Self { origin, contents, attachments: Rc::default() }))
    }

    /// Reads a unit file, if it exists, with the files that it names.
    pub(super) fn read_unit(path: &Path) -> Result<Option<Self>> {
        let Some(text) = Self::read(path)? else { return Ok(None) };
        let attachments = Rc::new(Attachments::read(path, &text.contents)?);
        Ok(Some(Self { attachments, ..text }))
    }

    /// Why the unit cannot be given the files that it names, if it cannot.
    pub fn missing_files(&self, spec: &UnitSpec) -> Option<Problem> {
        spec.problem_with_files(&self.attachments.files)
    }
}

fn read_up_to(path: &Path, limit: u64) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}
