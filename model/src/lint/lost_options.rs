//! Finds the options that would have no effect where they stand: in a misspelt section, in the
//! wrong section or in none, or on a line that a `\` has joined to the one before.

use std::ops::Range;

use crate::options::table::{SECTION, is_common_word, is_fleet_option};
use crate::problem::Problem;
use crate::systemd::catalog;
use crate::text::suggest::closest;
use crate::unit_file::file::UnitFile;
use crate::unit_file::option::UnitOption;
use crate::unit_file::syntax::{Anomaly, Header};

/// Every such problem in the file.
pub(super) fn find(file: &UnitFile) -> Vec<Problem> {
    let mut problems: Vec<_> = file.headers.iter().filter_map(misspelt_section).collect();
    for option in file.options() {
        if let Some(problem) = in_wrong_section(option, file).or_else(|| swallowed_line(option)) {
            problems.push(problem);
        }
    }
    for anomaly in &file.anomalies {
        if let Some(problem) = explain(anomaly, file.text()) {
            problems.push(problem);
        }
    }
    problems
}

fn resembles_fleet_section(name: &str) -> bool {
    closest(name.trim(), [SECTION, "Fleet"]).is_some()
}

fn misspelt_section(Header { name, span }: &Header) -> Option<Problem> {
    if name == SECTION || !resembles_fleet_section(name) {
        return None;
    }
    let message = format!("[{name}] would be ignored, with all its options");
    Some(Problem::error(message, format!("did you mean [{SECTION}]?")).at(span))
}

fn in_wrong_section(option: &UnitOption, file: &UnitFile) -> Option<Problem> {
    let UnitOption { section, name, value, span, .. } = option;
    // A misspelt section is reported once, and not again for each of its options.
    if !is_fleet_option(name) || section == SECTION || resembles_fleet_section(section) {
        return None;
    }
    // systemd has a Conflicts= of its own, but it takes no patterns.
    if section == "Unit" && name == "Conflicts" && !value.contains(['*', '?', '[']) {
        return None;
    }
    if is_common_word(name) {
        let is_lost = catalog::is_section(section);
        let message = format!("{name}= has no effect in [{section}]");
        return is_lost
            .then(|| Problem::error(message, format!("move it to [{SECTION}]")).at(span));
    }
    let message = format!("{name}= does not affect scheduling in [{section}]");
    let problem = Problem::error(message, format!("move it to [{SECTION}]")).at(span);
    // Another tool's section may use the same word. In a file with no [X-Fleet], though, that
    // section is more likely meant to be it.
    let has_fleet_section = file.headers.iter().any(|header| header.name == SECTION);
    if has_fleet_section && !catalog::is_section(section) {
        return Some(problem.into_warning());
    }
    Some(problem)
}

/// Whether the line is the `[X-Fleet]` header or one of its options.
fn is_fleet_line(line: &str) -> bool {
    let line = line.trim();
    match line.split_once('=') {
        Some((name, _)) => is_fleet_option(name.trim_end()),
        None => header_name(line) == Some(SECTION),
    }
}

fn header_name(line: &str) -> Option<&str> {
    line.strip_prefix('[')?.strip_suffix(']')
}

fn swallowed_line(option: &UnitOption) -> Option<Problem> {
    let mut continuation = option.written().lines().skip(1);
    // A command's argument may well begin with `File=`.
    let may_be_argument = |line: &str| {
        let name = line.split('=').next().unwrap_or_default();
        option.section != SECTION && is_common_word(name.trim())
    };
    let line = continuation.find(|line| is_fleet_line(line) && !may_be_argument(line))?;
    let message = format!("`{}` has become part of {}=", line.trim(), option.name);
    Some(Problem::error(message, "remove the `\\` from the line before it").at(&option.span))
}

fn explain(anomaly: &Anomaly, text: &str) -> Option<Problem> {
    match anomaly {
        Anomaly::BadHeader(problem) => Some(problem.clone()),
        Anomaly::BeforeFirstSection(span) => before_first_section(span, text),
        // The parser lets this pass only in a file that earlier versions accepted.
        Anomaly::NoEquals(span) => {
            let help = "a comment does not continue, so start each of its lines with `#`";
            Some(Problem::warning("this line has no `=`, so it is ignored", help).at(span))
        }
        Anomaly::PaddedBackslash { line, next } => padded_backslash(line, text.get(next.clone())?),
    }
}

fn before_first_section(span: &Range<usize>, text: &str) -> Option<Problem> {
    let statement = text.get(span.clone())?;
    let message = "this line comes before any section, so it is ignored";
    let help = "put a [Section] above it, or start it with `#`";
    let problem = Problem::error(message, help).at(span);
    // Every line is looked at, because a `\` may have joined the first header to the statement.
    let loses_constraint = statement.lines().any(is_fleet_line);
    Some(if loses_constraint { problem } else { problem.into_warning() })
}

/// To systemd the next line stands alone, and in the clean file it is joined to this one. Only if
/// it could stand alone is there doubt about which was meant.
fn padded_backslash(line: &Range<usize>, next: &str) -> Option<Problem> {
    let is_header = header_name(next).is_some_and(catalog::is_section);
    let is_option =
        next.split_once('=').is_some_and(|(name, _)| catalog::is_option(name.trim_end()));
    if !is_header && !is_option {
        return None;
    }
    let message =
        format!("blanks follow this `\\`, so it is unclear if `{next}` continues the line");
    Some(Problem::error(message, "remove the blanks to continue it, or else the `\\`").at(line))
}
