//! The checks that new unit text must pass, so that no constraint is lost in silence.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use crate::constraints::{SECTION, option_names};
use crate::spec::REQUIRING;
use crate::unit_file::Skipped;
use crate::{Problem, UnitFile, UnitName, UnitOption, UnitSpec, closest};

pub const MAX_FILE_BYTES: usize = 256 * 1024;
const MAX_OPTIONS: usize = 2_000;

pub struct Checked {
    /// Present unless one of the problems is an error.
    pub spec: Option<UnitSpec>,
    /// In the order of the file.
    pub problems: Vec<Problem>,
}

impl Checked {
    /// The spec, or else the errors, a line each.
    pub fn accept(self, text: &str) -> Result<UnitSpec, String> {
        let errors = self.problems.iter().filter(|problem| problem.is_error());
        self.spec.ok_or_else(|| errors.map(|e| e.describe(text)).collect::<Vec<_>>().join("\n"))
    }
}

pub fn check(name: &UnitName, text: &str) -> Checked {
    let file = match parse_within_limits(text) {
        Ok(file) => Arc::new(file),
        Err(problem) => return Checked { spec: None, problems: vec![problem] },
    };
    let mut problems: Vec<_> = misspelt_sections(&file).collect();
    for option in file.options() {
        problems.extend(misplaced(option, &file).or_else(|| swallowed(option)));
    }
    problems.extend(file.skipped.iter().filter_map(|(why, span)| skipped(why, span, text)));
    let spec = UnitSpec::read(name.clone(), file, &mut problems);
    problems.sort_by_key(|problem| problem.span.as_ref().map(|span| span.start));
    Checked { spec: (!problems.iter().any(Problem::is_error)).then_some(spec), problems }
}

fn parse_within_limits(text: &str) -> Result<UnitFile, Problem> {
    let shrink = "move data out of the unit, to an EnvironmentFile= or a script";
    if text.len() > MAX_FILE_BYTES {
        return Err(Problem::error(format!("the file is over {MAX_FILE_BYTES} bytes"), shrink));
    }
    if let Some(at) = text.find('\0') {
        return Err(Problem::error("the file holds a NUL", "save it as UTF-8").at(&(at..at + 1)));
    }
    // systemd ends a line there, so it would read options that scheduling does not see.
    let lone_return = |&(at, _): &(usize, &str)| !text[at + 1..].starts_with(['\n', '\r']);
    if let Some((at, _)) = text.trim_end().match_indices('\r').find(lone_return) {
        let problem = Problem::error("a line ends in CR alone", "save the file with LF or CRLF");
        return Err(problem.at(&(at..at + 1)));
    }
    let file = UnitFile::parse(text)?;
    match file.options().len() {
        0 => Err(Problem::error("the file has no options", "add [Service] and an ExecStart=")),
        1..=MAX_OPTIONS => Ok(file),
        n => {
            Err(Problem::error(format!("{n} options are over the limit of {MAX_OPTIONS}"), shrink))
        }
    }
}

fn resembles_our_section(name: &str) -> bool {
    closest(name.trim(), [SECTION, "Fleet"]).is_some()
}

fn misspelt_sections(file: &UnitFile) -> impl Iterator<Item = Problem> {
    let misspelt = file.headers.iter().filter(|(n, _)| n != SECTION && resembles_our_section(n));
    misspelt.map(|(name, span)| {
        let message = format!("[{name}] would be ignored, with all its options");
        Problem::error(message, format!("did you mean [{SECTION}]?")).at(span)
    })
}

fn misplaced(option: &UnitOption, file: &UnitFile) -> Option<Problem> {
    const SYSTEMD_SECTIONS: [&str; 10] = [
        "Unit",
        "Install",
        "Service",
        "Socket",
        "Timer",
        "Path",
        "Mount",
        "Automount",
        "Swap",
        "Slice",
    ];
    let UnitOption { section, name, value, span } = option;
    if option_names().all(|ours| ours != name)
        || section == SECTION
        || resembles_our_section(section)
    {
        return None;
    }
    // systemd has a Conflicts= of its own, but it takes no patterns.
    if section == "Unit" && name == "Conflicts" && !value.contains(['*', '?', '[']) {
        return None;
    }
    let message = format!("{name}= does not affect scheduling in [{section}]");
    let help = format!("move it to [{SECTION}]");
    // Another tool's section may use the same word, unless this looks like ours mistyped.
    let foreign = !SYSTEMD_SECTIONS.contains(&section.as_str())
        && file.headers.iter().any(|(header, _)| header == SECTION);
    let problem = if foreign { Problem::warning } else { Problem::error };
    Some(problem(message, help).at(span))
}

fn is_scheduling_line(line: &str) -> bool {
    let line = line.trim();
    let name = line.split_once('=').map(|(name, _)| name.trim_end());
    line == format!("[{SECTION}]") || option_names().any(|ours| Some(ours) == name)
}

fn swallowed(option: &UnitOption) -> Option<Problem> {
    let line = option.value.lines().skip(1).find(|line| is_scheduling_line(line))?;
    let message = format!("`{}` has become part of {}=", line.trim(), option.name);
    Some(Problem::error(message, "remove the `\\` from the line before it").at(&option.span))
}

fn skipped(why: &Skipped, span: &Range<usize>, text: &str) -> Option<Problem> {
    let line = text.get(span.clone())?;
    let (message, help) = match why {
        Skipped::BeforeFirstSection if line.contains('=') => {
            ("this option comes before any section, so it is ignored", "put a [Section] above it")
        }
        Skipped::AfterContinuedComment if is_scheduling_line(line) => {
            ("this line has become part of a comment", "remove the `\\` from the line before it")
        }
        _ => return None,
    };
    let problem = if is_scheduling_line(line) { Problem::error } else { Problem::warning };
    Some(problem(message, help).at(span))
}

/// Warns of each fleet unit that `spec` requires, but that nothing puts on the same machine.
/// `find` gives the fleet unit of a name, if there is one.
pub fn untied_requirements(
    spec: &UnitSpec,
    find: impl Fn(&UnitName) -> Option<UnitSpec>,
) -> Vec<Problem> {
    let followed_by = |unit: &UnitSpec| {
        let mut reached = BTreeSet::from([unit.name.as_instance()]);
        let mut pending = Vec::from_iter(unit.constraints.machine_of.iter().cloned());
        while let Some(name) = pending.pop() {
            let target = find(&name);
            // Followers of one global can be on different machines.
            if target.as_ref().is_none_or(|t| !t.constraints.global) && reached.insert(name) {
                pending.extend(target.into_iter().flat_map(|target| target.constraints.machine_of));
            }
        }
        reached
    };
    let mut problems = Vec::new();
    for option in spec.file.section("Unit").filter(|option| REQUIRING.contains(&&*option.name)) {
        for other in spec.names_of(&option.value).iter().filter_map(&find) {
            let pin = &spec.constraints.machine_id;
            let tied = other.constraints.global
                || (pin.is_some() && *pin == other.constraints.machine_id)
                || !followed_by(spec).is_disjoint(&followed_by(&other));
            if !tied {
                let name = &other.name;
                let message = format!("{name} is required, but may be placed on another machine");
                let help = match spec.constraints.global {
                    true => format!("make {name} global too"),
                    false => format!("add MachineOf={name} to [{SECTION}]"),
                };
                problems.push(Problem::warning(message, help).at(&option.span));
            }
        }
    }
    problems
}
