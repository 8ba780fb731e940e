//! Reading a stack file, and the files that it names.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use fleet_model::stack::{Outline, Source};
use fleet_model::{MAX_FILE_BYTES, UnsupportedType, repeated_keys};

use super::text::SourceText;

/// A stack file, with the files that it names.
pub(crate) struct StackFile {
    /// All that fleetd needs to render it.
    pub source: Source,
    /// What can be known of it without its variables.
    pub outline: Outline,
}

/// Whether the path names a stack file rather than a unit file.
pub(crate) fn is_stack_file(path: &str) -> bool {
    path.to_ascii_lowercase().ends_with(".toml")
}

/// Reads the stack. `overrides` are the variables that `--set` gave.
pub(crate) async fn load(path: &str, overrides: &[(String, String)]) -> Result<StackFile> {
    let pairs = overrides.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    if let Some(repeat) = repeated_keys(pairs).first() {
        bail!("--set: {repeat}");
    }
    let mut source = Source {
        machines: None,
        origin: path.to_owned(),
        text: read(path)?,
        files: Default::default(),
        overrides: overrides.iter().cloned().collect(),
    };
    let outline = fleet_render::stack::outline(&source).await?;
    for (file, line) in &outline.files {
        let where_named = || source.line(*line);
        UnsupportedType::check(file.trim_end_matches(".j2")).with_context(where_named)?;
        let text = read(&source.path_of(file)).with_context(where_named)?;
        source.files.insert(file.clone(), text);
        // A stack may name any number of large files, so reading stops at the limit.
        source.check_size()?;
    }
    Ok(StackFile { source, outline })
}

fn read(path: &str) -> Result<String> {
    let text = SourceText::read(Path::new(path))?;
    let text = text.with_context(|| format!("there is no file {path}"))?;
    ensure!(text.contents.len() <= MAX_FILE_BYTES, "{path} is over {MAX_FILE_BYTES} bytes");
    Ok(text.contents)
}
