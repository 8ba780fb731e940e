//! Finding all the stacks in a folder, and the order in which to apply them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fleet_model::UnitName;
use fleet_model::stack::StackName;
use walkdir::{DirEntry, WalkDir};

use super::stack_file::{self, StackFile, is_stack_file};
use crate::output::complain;

/// Whether the argument stands for a folder. `web` means web.service even beside a folder `web`.
pub(crate) fn is_folder(argument: &str) -> bool {
    Path::new(argument).is_dir() && !Path::new(&UnitName::complete(argument)).is_file()
}

/// Reads the stacks in the folder and in those below it. Each comes after its parent.
pub(crate) async fn load(folder: &str, overrides: &[(String, String)]) -> Result<Vec<StackFile>> {
    let mut loaded = Vec::new();
    for path in toml_files(folder)? {
        let outcome = async {
            if !looks_like_stack(&stack_file::read(&path)?) {
                return Ok(None);
            }
            stack_file::load(&path, overrides).await.map(Some)
        };
        loaded.push((outcome.await, path));
    }

    // An application's own configuration may be TOML too, and may look like anything.
    let stacks = loaded.iter().filter_map(|(outcome, _)| outcome.as_ref().ok()?.as_ref());
    let shipped: BTreeSet<_> = stacks.flat_map(shipped_files).collect();
    let mut stacks = Vec::new();
    for (outcome, path) in loaded {
        if Path::new(&path).canonicalize().is_ok_and(|it| shipped.contains(&it)) {
            continue;
        }
        match outcome? {
            Some(stack) => stacks.push(stack),
            None => complain!("WARNING: {path} is passed over, as it has no name and no [[group]]"),
        }
    }
    ensure!(!stacks.is_empty(), "{folder} has no stack file, which would end in .toml");
    parents_first(stacks)
}

/// Hidden files and folders are left out, and with them git's own and editors' copies.
fn toml_files(folder: &str) -> Result<Vec<String>> {
    let is_shown =
        |it: &DirEntry| it.depth() == 0 || !it.file_name().as_encoded_bytes().starts_with(b".");
    let mut paths = Vec::new();
    for entry in WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_shown) {
        let entry = entry.with_context(|| format!("cannot read {folder}"))?;
        let path =
            entry.path().to_str().filter(|path| is_stack_file(path) && !entry.path().is_dir());
        paths.extend(path.map(String::from));
    }
    Ok(paths)
}

/// This goes by the text, so that a stack with a mistake in it is an error and is not passed over.
fn looks_like_stack(text: &str) -> bool {
    let lines = text.lines().map(|line| line.replace([' ', '\t', '\u{feff}', '"', '\''], ""));
    let mut top_level = lines.clone().take_while(|line| !line.starts_with('['));
    top_level.any(|line| line.starts_with("name=") || line.starts_with("parent="))
        || lines.into_iter().any(|line| line.starts_with("[[group]]") || line.starts_with("[vars]"))
}

fn shipped_files(stack: &StackFile) -> impl Iterator<Item = PathBuf> {
    let source = &stack.source;
    source
        .attachments
        .keys()
        .filter_map(|path| Path::new(&source.path_of(path)).canonicalize().ok())
}

fn parents_first(mut waiting: Vec<StackFile>) -> Result<Vec<StackFile>> {
    let mut ordered: Vec<StackFile> = Vec::new();
    while let Some(first) = waiting.first() {
        let is_waiting = |name: &StackName| waiting.iter().any(|it| it.outline.name == *name);
        let is_free = |it: &StackFile| !it.outline.parent.as_ref().is_some_and(is_waiting);
        let Some(index) = waiting.iter().position(is_free) else {
            bail!("{}: the parents of {} form a circle", first.source.origin, first.outline.name);
        };
        let next = waiting.remove(index);
        if let Some(twin) = ordered.iter().find(|it| it.outline.name == next.outline.name) {
            let (one, other) = (&twin.source.origin, &next.source.origin);
            bail!(
                "{one} and {other} are both the stack {}; nothing was changed",
                next.outline.name
            );
        }
        ordered.push(next);
    }
    Ok(ordered)
}
