//! Finding the problems of unit files: ours, systemd's, and those between units.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{
    Checked, Checker, MAX_FILE_BYTES, Problem, UnitFile, UnitName, UnitSpec, check, systemd,
    untied_requirements,
};

use super::argument::{UnitArg, UnitSource};
use super::stored::{StoredUnits, effective_text};
use super::text::SourceText;

/// A problem, and the text that has it.
pub(crate) struct FileProblem<'a> {
    pub text: &'a SourceText,
    pub problem: Problem,
}

/// How to count what systemd would refuse a unit for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SystemdRefusals {
    /// They are errors, as `lint` has it.
    Fail,
    /// The hosts' systemd has the last word, as it may be another version than we know.
    Warn,
}

/// Each file's problems, once for all the instances that are made from it.
pub(crate) fn review<'a>(
    sources: &'a [UnitSource],
    stored: &StoredUnits,
    refusals: SystemdRefusals,
) -> Vec<FileProblem<'a>> {
    let with_text: Vec<_> =
        sources.iter().filter_map(|source| Some((&source.unit, source.text.as_ref()?))).collect();
    let known = KnownUnits {
        given: with_text.iter().map(|(unit, text)| (&unit.name, text.contents.as_str())).collect(),
        stored,
    };
    let mut checker = Checker::default();
    let mut reported = Reported::default();
    let mut reviewed_for_systemd = BTreeSet::new();
    let mut found = Vec::new();
    for (unit, text) in with_text {
        let Checked { spec, mut problems } = checker.check(&unit.name, &text.contents);
        if let Some(spec) = &spec {
            problems.extend(untied_requirements(spec, |name: &UnitName| known.find(name, unit)));
            problems.extend(text.missing_files(spec));
        }
        reported.keep_new(text, &mut problems);

        let is_first_use_of_file = reviewed_for_systemd.insert(&text.origin);
        if is_first_use_of_file {
            let mut more = review_for_systemd(&unit.name, &text.contents, refusals);
            // A line that is already refused needs no second remark.
            more.retain(|new| !problems.iter().any(|old| old.is_error() && old.span == new.span));
            problems.extend(more);
            Problem::sort(&mut problems);
        }
        found.extend(problems.into_iter().map(|problem| FileProblem { text, problem }));
    }
    found
}

/// What systemd would refuse or ignore in a text. A text that does not parse gives nothing.
pub(crate) fn review_for_systemd(
    name: &UnitName,
    text: &str,
    refusals: SystemdRefusals,
) -> Vec<Problem> {
    if text.len() > MAX_FILE_BYTES {
        return Vec::new();
    }
    let Ok(file) = UnitFile::parse(text) else { return Vec::new() };
    let problems = systemd::review(name, &file);
    match refusals {
        SystemdRefusals::Fail => problems,
        SystemdRefusals::Warn => problems.into_iter().map(Problem::into_warning).collect(),
    }
}

/// The units that count as fleet's, rather than the host's, when a unit requires them.
struct KnownUnits<'a> {
    given: BTreeMap<&'a UnitName, &'a str>,
    stored: &'a StoredUnits,
}

impl KnownUnits<'_> {
    /// The unit, if it or its template is given, stored, or in a file beside `neighbour`.
    fn find(&self, name: &UnitName, neighbour: &UnitArg) -> Option<UnitSpec> {
        if let Some(text) = self.text(name).or_else(|| self.text(&name.template()?)) {
            return check(name, text).spec;
        }
        let beside =
            UnitArg { name: name.clone(), path: neighbour.path.with_file_name(name.as_str()) };
        // Nobody asked for that file, so it is no error if it cannot be read.
        let text = beside.local_text().ok().flatten()?;
        check(name, &text.contents).spec
    }

    fn text(&self, name: &UnitName) -> Option<&str> {
        let given = self.given.get(name).copied();
        given.or_else(|| self.stored.get(name.as_str()).map(effective_text))
    }
}

/// The problems that have been reported. Their messages name the instance, and so cannot be
/// compared. They are told apart by their file, their place, and their order at that place.
#[derive(Default)]
struct Reported<'a>(BTreeMap<(&'a str, Place), usize>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    line: Option<usize>,
    is_error: bool,
}

impl<'a> Reported<'a> {
    /// Drops the problems that another instance of the same file has had, and notes the rest.
    fn keep_new(&mut self, text: &'a SourceText, problems: &mut Vec<Problem>) {
        let mut counts = BTreeMap::<Place, usize>::new();
        problems.retain(|problem| {
            let place = Place { line: problem.line(&text.contents), is_error: problem.is_error() };
            let count = counts.entry(place).or_default();
            *count += 1;
            let reported = self.0.entry((&text.origin, place)).or_default();
            let is_new = *count > *reported;
            *reported = (*reported).max(*count);
            is_new
        });
    }
}
