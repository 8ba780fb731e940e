//! lint: the checks of `submit`, with no cluster.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::args::Lint;
use crate::output::{self, json, problems};
use crate::sources::{Argument, Source, Stored, review};

pub(crate) fn run(args: &Lint) -> Result<bool> {
    let load = |file: &String| -> Result<Source> {
        let argument = Argument::parse(file)?;
        let text = argument.local_text()?;
        let text = text.with_context(|| format!("there is no file {}", argument.path.display()))?;
        Ok(Source { argument, text: Some(text) })
    };
    let mut sources = Vec::new();
    let mut unreadable = Vec::new();
    for file in &args.files {
        match load(file) {
            Ok(source) => sources.push(source),
            Err(error) => unreadable.push((file, error)),
        }
    }
    let findings = review(&sources, &Stored::new());
    if args.format.json {
        let whole_file = unreadable.iter().map(|(file, error)| {
            let message = format!("{error:#}");
            json!({"file": file, "line": null, "severity": "error", "message": message, "help": null})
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
