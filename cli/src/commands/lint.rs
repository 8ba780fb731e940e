//! lint: the checks of `submit` and of systemd, with no cluster.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use fleet_model::stack::{Revision, Vars};
use fleet_model::{Problem, systemd};
use serde_json::{Value, json};

use crate::args::Lint;
use crate::output::{self, complain, json, problems};
use crate::sources::{Argument, Source, Stored, SystemdRefusals, review};
use crate::stack_file::{self, StackFile, is_stack_file};

pub(crate) async fn run(args: &Lint) -> Result<bool> {
    let load = |file: &String| -> Result<Source> {
        let argument = Argument::parse(file)?;
        let text = argument.local_text()?;
        let text = text.with_context(|| format!("there is no file {}", argument.path.display()))?;
        Ok(Source { argument, text: Some(text) })
    };
    let mut sources = Vec::new();
    let mut unreadable = Vec::new();
    let (stacks, units): (Vec<_>, Vec<_>) = args.files.iter().partition(|file| is_stack_file(file));
    let has_stacks = !stacks.is_empty();
    for file in stacks {
        if let Err(error) = check_stack(file).await {
            unreadable.push((file, error));
        }
    }
    // `lint *` also names the templates, which are checked as their stack renders them.
    for file in units.into_iter().filter(|file| !has_stacks || !file.ends_with(".j2")) {
        match load(file) {
            Ok(source) => sources.push(source),
            Err(error) => unreadable.push((file, error)),
        }
    }
    let findings = review(&sources, &Stored::new(), SystemdRefusals::Fail);
    if args.format.json {
        let whole_file = unreadable.iter().map(|(file, error)| {
            let message = format!("{error:#}");
            json!({
                "file": file,
                "line": null,
                "severity": "error",
                "message": message,
                "help": null,
            })
        });
        let placed = findings.iter().map(|(text, problem)| {
            json!({
                "file": text.origin,
                "line": problem.line(&text.contents),
                "severity": if problem.is_error() { "error" } else { "warning" },
                "message": problem.message,
                "help": problem.help,
            })
        });
        json::print(&whole_file.chain(placed).collect::<Value>());
    } else {
        unreadable.iter().for_each(|(_, error)| output::print_failure(error));
        findings.iter().for_each(|(text, problem)| problems::show(problem, text));
    }
    Ok(unreadable.is_empty() && !findings.iter().any(|(_, problem)| problem.is_error()))
}

async fn check_stack(file: &str) -> Result<()> {
    let StackFile { source, outline } = stack_file::load(file, &[]).await?;
    if let Some(parent) = outline.parent {
        fleet_render::stack::check_without_parent(&source).await?;
        complain!(
            "WARNING: {file} is not rendered in full, as that needs the variables of {parent}; use `fleetctl diff`"
        );
        return Ok(());
    }
    let rendered = fleet_render::stack::render(&source, &Vars::new()).await?;
    rendered.warnings.iter().for_each(|warning| complain!("WARNING: {warning}"));
    let refusals = systemd_refusals(&rendered.revision);
    ensure!(refusals.is_empty(), "{file}: {}", refusals.join("\n"));
    Ok(())
}

/// Why systemd would refuse a stack's units. `apply` only warns of these.
fn systemd_refusals(revision: &Revision) -> Vec<String> {
    let mut reviewed = BTreeSet::new();
    let mut refusals = Vec::new();
    for change in revision.changes() {
        let name = change.name.template().unwrap_or_else(|| change.name.clone());
        if let Some(version) = change.after.as_ref().filter(|_| reviewed.insert(name.clone())) {
            let errors =
                systemd::review(&name, &version.file).into_iter().filter(Problem::is_error);
            refusals.extend(errors.map(|error| format!("{name}: {}", error.message)));
        }
    }
    refusals
}
