//! Reading a stack file, and the files that it names.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use fleet_model::stack::Source;
use fleet_model::{MAX_FILE_BYTES, repeated_keys};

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

pub(crate) fn load(path: &str, overrides: &[(String, String)]) -> Result<Source> {
    let pairs = overrides.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    if let Some(repeat) = repeated_keys(pairs).first() {
        bail!("--set: {repeat}");
    }
    let (origin, overrides) = (path.to_owned(), overrides.iter().cloned().collect());
    let mut source = Source { origin, text: read(path)?, files: [].into(), overrides };
    for (file, place) in source.outline()?.files {
        let text = read(&source.path_of(&file)).context(place)?;
        source.files.insert(file, text);
    }
    Ok(source)
}
