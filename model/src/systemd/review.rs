//! Goes through a unit file's sections and options as systemd would.

use super::catalog::{Entry, Flag, catalog, sections_of};
use super::messages::ignored;
use super::{values, whole_unit};
use crate::name::UnitName;
use crate::options::table::is_fleet_option;
use crate::problem::Problem;
use crate::quadlet;
use crate::quadlet::kind::QuadletKind;
use crate::quadlet::review::podman_sections;
use crate::text::suggest::closest;
use crate::unit_file::file::UnitFile;
use crate::unit_file::option::UnitOption;
use crate::unit_file::syntax::Header;

/// systemd leaves sections and options with this prefix to other programs.
const EXTENSION_PREFIX: &str = "X-";

/// Names what systemd would refuse the unit for, as errors, and what it would ignore, as warnings.
///
/// The result holds for every instance of a template, so a file need be reviewed only once.
pub fn review(name: &UnitName, file: &UnitFile) -> Vec<Problem> {
    let Some(kind) = name.quadlet_kind() else { return review_unit(name, file, &[]) };
    let mut problems = review_unit(&name.after_generator(), file, &podman_sections(kind));
    problems.extend(quadlet::review::review(name, kind, file));
    Problem::sort(&mut problems);
    problems
}

/// `podman_sections` are those that Podman's generator turns into more options, if there are any.
fn review_unit(name: &UnitName, file: &UnitFile, podman_sections: &[&str]) -> Vec<Problem> {
    let is_quadlet = !podman_sections.is_empty();
    let sections = sections_of(name.unit_type());
    let headers = file.headers.iter().filter(|header| !podman_sections.contains(&&*header.name));
    let mut problems: Vec<_> =
        headers.filter_map(|header| foreign_section(header, name, &sections)).collect();

    let mut accepted = Vec::new();
    for option in file.options() {
        if !sections.contains(&option.section.as_str()) || (is_quadlet && is_translated(option)) {
            continue;
        }
        let Some(entry) = catalog().find(&option.section, &option.name) else {
            problems.extend(unknown_option(option, &sections));
            continue;
        };
        let verdict = values::judge(name, entry, option);
        if verdict.takes_effect {
            accepted.push(option);
        }
        for problem in verdict.problems {
            problems.push(problem.at(&option.span));
        }
        if let Some(problem) = outdated(entry, option) {
            problems.push(problem.at(&option.span));
        }
    }
    // systemd stops at a setting that it refuses, so what seems to be missing may only be that one.
    if !is_quadlet && !problems.iter().any(Problem::is_error) {
        problems.extend(whole_unit::review(name, &accepted));
    }
    Problem::sort(&mut problems);
    problems
}

/// Whether systemd gets this option of a Quadlet file in another form, or not at all.
fn is_translated(option: &UnitOption) -> bool {
    let suffixes = option.value.split_whitespace().filter_map(|word| word.rsplit_once('.'));
    let mut kinds = suffixes.filter_map(|(_, suffix)| QuadletKind::of_suffix(suffix));
    option.section == "Install" || (option.section == "Unit" && kinds.next().is_some())
}

/// The warning for a section that is not among the unit's `sections`.
fn foreign_section(header: &Header, unit: &UnitName, sections: &[&str]) -> Option<Problem> {
    let name = header.name.as_str();
    if sections.contains(&name) || name.starts_with(EXTENSION_PREFIX) {
        return None;
    }
    let help = match closest(name.trim(), sections.iter().copied()) {
        Some(meant) => format!("did you mean [{meant}]?"),
        None => format!("its sections are [{}], and any that start with X-", sections.join("], [")),
    };
    let what = format!("[{name}], which a .{} unit does not have", unit.unit_type());
    Some(ignored(what, help).at(&header.span))
}

/// The warning for an option that its section does not have.
fn unknown_option(option: &UnitOption, sections: &[&str]) -> Option<Problem> {
    let UnitOption { section, name, .. } = option;
    // `check` has already named a scheduling option that is out of place.
    if name.starts_with(EXTENSION_PREFIX) || is_fleet_option(name) {
        return None;
    }
    let valid_in: Vec<_> = catalog().sections_with(name).collect();
    let help = if let Some(right_section) = valid_in.iter().find(|other| sections.contains(other)) {
        format!("move it to [{right_section}]")
    } else if !valid_in.is_empty() {
        format!("it belongs in [{}], in a unit of that type", valid_in.join("] or ["))
    } else if let Some(meant) = closest(name, catalog().names_in(section)) {
        format!("did you mean {meant}=?")
    } else {
        "check its spelling against `man systemd.directives`".to_owned()
    };
    let what = format!("{}=, which [{section}] does not have", name.escape_debug());
    Some(ignored(what, help).at(&option.span))
}

/// The warning for an option that has been removed or deprecated.
fn outdated(entry: &Entry, option: &UnitOption) -> Option<Problem> {
    let name = &option.name;
    if entry.has(Flag::Removed) {
        return Some(ignored(format!("{name}=, which it no longer supports"), "remove it"));
    }
    let successor = entry.successor?;
    let message = format!("{name}= is deprecated, and a newer systemd may ignore it");
    Some(Problem::warning(message, format!("use {successor}=")))
}
