//! Reading a stack file, and the files that it names.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use fleet_model::stack::{Outline, Source};
use fleet_model::{MAX_FILE_BYTES, UnsupportedType, repeated_keys};

use crate::sources;

pub(crate) fn is_stack_file(path: &str) -> bool {
    path.to_ascii_lowercase().ends_with(".toml")
}

fn read(path: &str) -> Result<String> {
    let text =
        sources::read(Path::new(path))?.with_context(|| format!("there is no file {path}"))?;
    ensure!(text.contents.len() <= MAX_FILE_BYTES, "{path} is over {MAX_FILE_BYTES} bytes");
    Ok(text.contents)
}

/// A stack file, with the files that it names.
pub(crate) struct StackFile {
    pub source: Source,
    pub outline: Outline,
}

pub(crate) async fn load(path: &str, overrides: &[(String, String)]) -> Result<StackFile> {
    let pairs = overrides.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    if let Some(repeat) = repeated_keys(pairs).first() {
        bail!("--set: {repeat}");
    }
    let mut source = Source {
        origin: path.to_owned(),
        text: read(path)?,
        files: [].into(),
        overrides: overrides.iter().cloned().collect(),
    };
    let outline = fleet_render::stack::outline(&source).await?;
    for (file, line) in &outline.files {
        UnsupportedType::check(file.trim_end_matches(".j2")).with_context(|| source.line(*line))?;
        let text = read(&source.path_of(file)).with_context(|| source.line(*line))?;
        source.files.insert(file.clone(), text);
        // A stack may name any number of large files, so reading stops at the limit.
        source.check_size()?;
    }
    Ok(StackFile { source, outline })
}
