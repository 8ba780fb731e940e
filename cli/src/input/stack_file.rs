//! Reading a stack file, and the files that it names.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use fleet_model::stack::{JINJA_SUFFIX, Outline, Source};
use fleet_model::{FileContents, MAX_FILE_BYTES, UnsupportedType, repeated_keys};

use super::attachments::Attachments;
use super::text::SourceText;
use crate::output::complain;

/// A stack file, with the files that it names.
pub(crate) struct StackFile {
    /// All that fleetd needs to render it.
    pub source: Source,
    /// What can be known of it without its variables.
    pub outline: Outline,
    /// The contents of the source's attachments.
    pub contents: FileContents,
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
    warn_of_passwords(overrides);
    let mut source = Source {
        machines: None,
        origin: path.to_owned(),
        text: read(path)?,
        files: Default::default(),
        attachments: Default::default(),
        overrides: overrides.iter().cloned().collect(),
    };
    let outline = fleet_render::stack::outline(&source).await?;
    let mut contents = FileContents::default();
    for (file, line) in &outline.files {
        let where_named = || source.line(*line);
        UnsupportedType::check(file.trim_end_matches(".j2")).with_context(where_named)?;
        let text = read(&source.path_of(file)).with_context(where_named)?;
        let attachments = Attachments::read(Path::new(&source.path_of(file)), &text)?;
        attach(&mut source, Source::folder_of(file), &attachments)?;
        contents.merge(&attachments.contents);
        source.files.insert(file.clone(), text);
        // A stack may name any number of large files, so reading stops at the limit.
        source.check_size()?;
    }
    Ok(StackFile { source, outline, contents })
}

/// Adds a unit's files to the source. Templates go in whole, so that the leader can render them again.
fn attach(source: &mut Source, folder: &str, attachments: &Attachments) -> Result<()> {
    for (path, file) in &attachments.files {
        let path = format!("{folder}{path}");
        if path.ends_with(JINJA_SUFFIX) {
            source.files.insert(path.clone(), read(&source.path_of(&path))?);
        }
        source.attachments.insert(path, *file);
    }
    Ok(())
}

/// Warns of each `--set` whose name suggests a password. Variables are stored in the clear.
fn warn_of_passwords(overrides: &[(String, String)]) {
    const TELLTALES: [&str; 6] =
        ["password", "passwd", "secret", "token", "api_key", "private_key"];
    for (key, _) in overrides {
        let name = key.to_lowercase().replace('-', "_");
        if TELLTALES.iter().any(|word| name.contains(word)) {
            complain!(
                "WARNING: --set {key} is stored in the clear, and shows in diffs and backups. For a password, use `fleetctl secret set` and Secret="
            );
        }
    }
}

pub(super) fn read(path: &str) -> Result<String> {
    let text = SourceText::read(Path::new(path))?;
    let text = text.with_context(|| format!("there is no file {path}"))?;
    ensure!(text.contents.len() <= MAX_FILE_BYTES, "{path} is over {MAX_FILE_BYTES} bytes");
    Ok(text.contents)
}
