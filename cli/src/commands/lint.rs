//! `lint`: the checks of `submit`, of `apply` and of systemd, with no cluster.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use fleet_model::stack::{Revision, Vars};
use fleet_model::systemd;
use serde_json::{Value, json};

use crate::args::lint::Lint;
use crate::exit::Exit;
use crate::input::stack_file::{self, StackFile, is_stack_file};
use crate::input::{
    FileProblem, StoredUnits, SystemdRefusals, UnitArg, UnitSource, attach_shared_quadlets, review,
};
use crate::output::{self, complain, describe, json, problems};

/// A file that could not be read, or a stack that is refused as a whole.
struct FileError<'a> {
    file: &'a str,
    error: anyhow::Error,
}

/// Checks every file, and fails if any has an error.
pub(super) async fn lint(args: &Lint) -> Result<Exit> {
    let (stack_files, mut unit_files): (Vec<_>, Vec<_>) =
        args.files.iter().partition(|file| is_stack_file(file));
    if !stack_files.is_empty() {
        // `lint *` also names the templates, which are checked as their stack renders them.
        unit_files.retain(|file| !file.ends_with(".j2"));
    }

    let mut errors = Vec::new();
    for file in stack_files {
        if let Err(error) = check_stack(file).await {
            errors.push(FileError { file, error });
        }
    }
    let mut sources = Vec::new();
    for file in unit_files {
        match read_unit(file) {
            Ok(source) => sources.push(source),
            Err(error) => errors.push(FileError { file, error }),
        }
    }
    attach_shared_quadlets(&mut sources);
    let found = review(&sources, &StoredUnits::new(), SystemdRefusals::Fail);

    if args.format.json {
        json::print(&errors.iter().map(error_json).chain(found.iter().map(problem_json)).collect());
    } else {
        for FileError { error, .. } in &errors {
            output::print_error(error);
        }
        for FileProblem { text, problem } in &found {
            problems::show(problem, text);
        }
    }
    let has_errors = !errors.is_empty() || found.iter().any(|found| found.problem.is_error());
    Ok(Exit::success_if(!has_errors))
}

fn read_unit(file: &str) -> Result<UnitSource> {
    let unit = UnitArg::parse(file)?;
    let text = unit.local_text()?;
    let text = text.with_context(|| format!("there is no file {}", unit.path.display()))?;
    Ok(UnitSource { unit, text: Some(text) })
}

async fn check_stack(file: &str) -> Result<()> {
    let StackFile { source, outline, .. } = stack_file::load(file, &[]).await?;
    if let Some(parent) = outline.parent {
        fleet_render::stack::check_without_parent(&source).await?;
        complain!(
            "WARNING: {file} is not rendered in full, as that needs the variables of {parent}; use `fleetctl diff`"
        );
        return Ok(());
    }
    let rendered = fleet_render::stack::render(&source, &Vars::new()).await?;
    for warning in &rendered.warnings {
        complain!("WARNING: {warning}");
    }
    let refusals = systemd_refusals(&rendered.revision);
    ensure!(refusals.is_empty(), "{file}: {}", refusals.join("\n"));
    Ok(())
}

/// Why systemd would refuse a stack's units, once for each template. `apply` only warns of these.
fn systemd_refusals(revision: &Revision) -> Vec<String> {
    let mut reviewed = BTreeSet::new();
    let mut refusals = Vec::new();
    for change in revision.changes() {
        let Some(version) = &change.after else { continue };
        let name = change.name.template().unwrap_or_else(|| change.name.clone());
        let is_first_instance = reviewed.insert(name.clone());
        if !is_first_instance {
            continue;
        }
        for problem in systemd::review(&name, &version.file) {
            if problem.is_error() {
                refusals.push(format!("{name}: {}", problem.message));
            }
        }
    }
    refusals
}

fn error_json(FileError { file, error }: &FileError) -> Value {
    json!({
        "file": file,
        "line": null,
        "severity": "error",
        "message": describe(error),
        "help": null,
    })
}

fn problem_json(FileProblem { text, problem }: &FileProblem) -> Value {
    json!({
        "file": text.origin,
        "line": problem.line(&text.contents),
        "severity": if problem.is_error() { "error" } else { "warning" },
        "message": problem.message,
        "help": problem.help,
    })
}
