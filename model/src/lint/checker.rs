//! Runs every check on a text, and gives the unit's spec if it passes.

use std::sync::Arc;

use super::limits::parse_within_limits;
use super::lost_options;
use crate::name::UnitName;
use crate::problem::Problem;
use crate::unit::spec::UnitSpec;
use crate::unit_file::file::UnitFile;
use crate::unit_file::reading::Reading;

/// The outcome of checking one unit.
pub struct Checked {
    /// The spec is present unless one of the problems is an error.
    pub spec: Option<UnitSpec>,
    /// The problems are in the order of the file.
    pub problems: Vec<Problem>,
}

impl Checked {
    /// The spec, or else the errors, a line each.
    pub fn accept(self, text: &str) -> Result<UnitSpec, String> {
        if let Some(spec) = self.spec {
            return Ok(spec);
        }
        let errors = self.problems.iter().filter(|problem| problem.is_error());
        let lines: Vec<_> = errors.map(|error| error.describe(text)).collect();
        Err(lines.join("\n"))
    }
}

/// Checks a new text. What only systemd would object to is left to
/// [`systemd::review`](crate::systemd::review()).
pub fn check(name: &UnitName, text: &str) -> Checked {
    check_as(name, text, Reading::Systemd)
}

/// Does the same as [`check`], with `reading` deciding if the text has two meanings.
pub fn check_as(name: &UnitName, text: &str, reading: Reading) -> Checked {
    Checker { reading, latest: None }.check(name, text)
}

/// Checks many units, and parses a text only once for a run of instances that share it.
pub struct Checker {
    reading: Reading,
    latest: Option<ParsedFile>,
}

impl Default for Checker {
    fn default() -> Self {
        Self { reading: Reading::Systemd, latest: None }
    }
}

impl Checker {
    /// Does the same as [`check`].
    pub fn check(&mut self, name: &UnitName, text: &str) -> Checked {
        let parsed = match self.parse(text) {
            Ok(parsed) => parsed,
            Err(problem) => return Checked { spec: None, problems: vec![problem] },
        };
        let mut problems = parsed.problems.clone();
        if lacks_options(name, &parsed.file) {
            let help = match name.quadlet_kind() {
                Some(kind) => format!("add [{}] and its keys", kind.section()),
                None => "add [Service] and an ExecStart=".into(),
            };
            problems.push(Problem::error("the file has no options", help));
        }
        let spec = UnitSpec::read(name.clone(), parsed.file.clone(), &mut problems);
        Problem::sort(&mut problems);
        let has_errors = problems.iter().any(Problem::is_error);
        let spec = if has_errors { None } else { Some(spec) };
        Checked { spec, problems }
    }

    fn parse(&mut self, text: &str) -> Result<&ParsedFile, Problem> {
        let parsed = match self.latest.take() {
            Some(latest) if latest.file.text() == text => latest,
            _ => ParsedFile::new(text, self.reading)?,
        };
        Ok(self.latest.insert(parsed))
    }
}

/// A file, with those of its problems that do not depend on the unit's name.
struct ParsedFile {
    file: Arc<UnitFile>,
    problems: Vec<Problem>,
}

impl ParsedFile {
    fn new(text: &str, reading: Reading) -> Result<Self, Problem> {
        let file = parse_within_limits(text, reading)?;
        let problems = lost_options::find(&file);
        Ok(Self { file: Arc::new(file), problems })
    }
}

fn lacks_options(name: &UnitName, file: &UnitFile) -> bool {
    // These have a use even with no option, so the name of a section is enough for them.
    let needs_none = matches!(name.unit_type(), "target" | "slice" | "pod" | "volume" | "network");
    let may_be_bare = needs_none && !file.headers.is_empty();
    file.options().is_empty() && !may_be_bare
}
