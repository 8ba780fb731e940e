//! The checks that new unit text must pass, so that no constraint is lost in silence.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use crate::options::{SECTION, option_names};
use crate::spec::REQUIRING;
use crate::unit_file::{Header, Oddity};
use crate::{Problem, Reading, UnitFile, UnitName, UnitOption, UnitSpec, closest, systemd};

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

/// Checks a new text. What only systemd would object to is left to [`systemd::review`].
pub fn check(name: &UnitName, text: &str) -> Checked {
    check_as(name, text, Reading::Systemd)
}

/// The same, with `reading` deciding if the text has two meanings.
pub fn check_as(name: &UnitName, text: &str, reading: Reading) -> Checked {
    Checker { reading, latest: None }.check(name, text)
}

/// Checks many units, and reads a text only once for a run of instances that share it.
pub struct Checker {
    reading: Reading,
    latest: Option<ReadFile>,
}

/// A file, with those of its problems that do not depend on the unit's name.
struct ReadFile {
    file: Arc<UnitFile>,
    problems: Vec<Problem>,
}

impl Default for Checker {
    fn default() -> Self {
        Self { reading: Reading::Systemd, latest: None }
    }
}

impl Checker {
    /// The same as [`check`].
    pub fn check(&mut self, name: &UnitName, text: &str) -> Checked {
        let known = self.latest.take().filter(|latest| latest.file.text() == text);
        let read = match known.map_or_else(|| ReadFile::new(text, self.reading), Ok) {
            Ok(read) => self.latest.insert(read),
            Err(problem) => return Checked { spec: None, problems: vec![problem] },
        };
        let mut problems = read.problems.clone();
        problems.extend(lack_of_options(name, &read.file));
        let spec = UnitSpec::read(name.clone(), read.file.clone(), &mut problems);
        Problem::sort(&mut problems);
        Checked { spec: (!problems.iter().any(Problem::is_error)).then_some(spec), problems }
    }
}

impl ReadFile {
    fn new(text: &str, reading: Reading) -> Result<Self, Problem> {
        let file = Arc::new(parse_within_limits(text, reading)?);
        let mut problems: Vec<_> = misspelt_sections(&file).collect();
        for option in file.options() {
            problems.extend(misplaced(option, &file).or_else(|| swallowed(option)));
        }
        problems.extend(file.oddities.iter().filter_map(|oddity| odd_line(oddity, text)));
        Ok(Self { file, problems })
    }
}

fn lack_of_options(name: &UnitName, file: &UnitFile) -> Option<Problem> {
    // Targets and slices only group other units, so they need no option.
    let may_be_bare = matches!(name.unit_type(), "target" | "slice") && !file.headers.is_empty();
    (file.options().is_empty() && !may_be_bare)
        .then(|| Problem::error("the file has no options", "add [Service] and an ExecStart="))
}

fn parse_within_limits(text: &str, reading: Reading) -> Result<UnitFile, Problem> {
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
    let file = UnitFile::parse_as(text, reading)?;
    match file.options().len() {
        0..=MAX_OPTIONS => Ok(file),
        n => {
            Err(Problem::error(format!("{n} options are over the limit of {MAX_OPTIONS}"), shrink))
        }
    }
}

fn resembles_our_section(name: &str) -> bool {
    closest(name.trim(), [SECTION, "Fleet"]).is_some()
}

fn misspelt_sections(file: &UnitFile) -> impl Iterator<Item = Problem> {
    let is_misspelt =
        |header: &&Header| header.name != SECTION && resembles_our_section(&header.name);
    file.headers.iter().filter(is_misspelt).map(|Header { name, span }| {
        let message = format!("[{name}] would be ignored, with all its options");
        Problem::error(message, format!("did you mean [{SECTION}]?")).at(span)
    })
}

fn misplaced(option: &UnitOption, file: &UnitFile) -> Option<Problem> {
    let UnitOption { section, name, value, span, .. } = option;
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
    let foreign =
        !systemd::is_section(section) && file.headers.iter().any(|header| header.name == SECTION);
    let problem = if foreign { Problem::warning } else { Problem::error };
    Some(problem(message, help).at(span))
}

fn is_scheduling_line(line: &str) -> bool {
    let line = line.trim();
    let name = line.split_once('=').map(|(name, _)| name.trim_end());
    line == format!("[{SECTION}]") || option_names().any(|ours| Some(ours) == name)
}

fn swallowed(option: &UnitOption) -> Option<Problem> {
    let line = option.written().lines().skip(1).find(|line| is_scheduling_line(line))?;
    let message = format!("`{}` has become part of {}=", line.trim(), option.name);
    Some(Problem::error(message, "remove the `\\` from the line before it").at(&option.span))
}

fn odd_line(oddity: &Oddity, text: &str) -> Option<Problem> {
    match oddity {
        Oddity::BadHeader(problem) => Some(problem.clone()),
        Oddity::BeforeFirstSection(span) => before_first_section(span, text),
        // The parser lets this pass only in a file that earlier versions accepted.
        Oddity::NoEquals(span) => {
            let help = "a comment does not continue, so start each of its lines with `#`";
            Some(Problem::warning("this line has no `=`, so it is ignored", help).at(span))
        }
        Oddity::PaddedBackslash { line, next } => padded_backslash(line, text.get(next.clone())?),
    }
}

fn before_first_section(span: &Range<usize>, text: &str) -> Option<Problem> {
    let statement = text.get(span.clone())?;
    let message = "this line comes before any section, so it is ignored";
    let help = "put a [Section] above it, or start it with `#`";
    // A `\` may have joined the first header to it.
    let loses_constraint = statement.lines().any(is_scheduling_line);
    let problem = if loses_constraint { Problem::error } else { Problem::warning };
    Some(problem(message, help).at(span))
}

/// To systemd the next line stands alone, and in the clean file it is joined to this one. Only if
/// it could stand alone is there doubt about which was meant.
fn padded_backslash(line: &Range<usize>, next: &str) -> Option<Problem> {
    let is_header = next.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let is_header = is_header.is_some_and(systemd::is_section);
    let is_option =
        next.split_once('=').is_some_and(|(name, _)| systemd::is_option(name.trim_end()));
    (is_header || is_option).then(|| {
        let message =
            format!("blanks follow this `\\`, so it is unclear if `{next}` continues the line");
        Problem::error(message, "remove the blanks to continue it, or else the `\\`").at(line)
    })
}

/// Warns of each fleet unit that `spec` requires, but that nothing puts on the same machine.
/// `find` gives the fleet unit of a name, if there is one.
pub fn untied_requirements(
    spec: &UnitSpec,
    find: impl Fn(&UnitName) -> Option<UnitSpec>,
) -> Vec<Problem> {
    let followed_by = |unit: &UnitSpec| {
        let mut reached = BTreeSet::from([unit.name.as_instance()]);
        let mut pending = Vec::from_iter(unit.placement.machine_of.iter().cloned());
        while let Some(name) = pending.pop() {
            let target = find(&name);
            // Followers of one global can be on different machines.
            if target.as_ref().is_none_or(|t| !t.placement.global) && reached.insert(name) {
                pending.extend(target.into_iter().flat_map(|target| target.placement.machine_of));
            }
        }
        reached
    };
    let mut problems = Vec::new();
    for option in spec.file.section("Unit").filter(|option| REQUIRING.contains(&&*option.name)) {
        for other in spec.names_of(&option.value).iter().filter_map(&find) {
            let pin = &spec.placement.machine_id;
            let tied = other.placement.global
                || (pin.is_some() && *pin == other.placement.machine_id)
                || !followed_by(spec).is_disjoint(&followed_by(&other));
            if !tied {
                let name = &other.name;
                let message = format!("{name} is required, but may be placed on another machine");
                let help = match spec.placement.global {
                    true => format!("make {name} global too"),
                    false => format!("add MachineOf={name} to [{SECTION}]"),
                };
                problems.push(Problem::warning(message, help).at(&option.span));
            }
        }
    }
    problems
}
