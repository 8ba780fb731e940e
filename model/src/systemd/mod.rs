//! What systemd would make of a unit file, worked out without systemd.
//!
//! Hosts may run any version, so whatever one of the versions in the catalog accepts is accepted.

mod calendar;
mod catalog;
mod command;
mod numbers;
mod specifiers;
mod split;
mod types;
mod values;
mod whole_unit;

use self::catalog::{Entry, Flag, catalog};
use crate::options::option_names;
use crate::unit_file::Header;
use crate::{Problem, UnitFile, UnitName, UnitOption, closest};

/// The section of each unit type that has one.
const TYPE_SECTIONS: [&str; 10] = [
    "Service",
    "Socket",
    "Timer",
    "Path",
    "Mount",
    "Automount",
    "Swap",
    "Slice",
    "Target",
    "Device",
];
const COMMON_SECTIONS: [&str; 2] = ["Unit", "Install"];
/// systemd leaves sections and options with this prefix to other programs.
const EXTENSION_PREFIX: &str = "X-";

/// Names what systemd would refuse the unit for, as errors, and what it would ignore, as warnings.
///
/// The result holds for every instance of a template, so a file need be reviewed only once.
pub fn review(name: &UnitName, file: &UnitFile) -> Vec<Problem> {
    let is_own = |section: &&str| section.to_ascii_lowercase() == name.unit_type();
    let own_section = TYPE_SECTIONS.into_iter().filter(is_own);
    let sections: Vec<_> = own_section.chain(COMMON_SECTIONS).collect();
    let mut problems = Vec::new();
    problems
        .extend(file.headers.iter().filter_map(|header| foreign_section(header, name, &sections)));

    let mut accepted = Vec::new();
    for option in file.options().iter().filter(|o| sections.contains(&o.section.as_str())) {
        let Some(entry) = catalog().find(&option.section, &option.name) else {
            problems.extend(unknown_option(option, &sections));
            continue;
        };
        let verdict = values::judge(name, entry, option);
        if verdict.takes_effect {
            accepted.push(option);
        }
        let found = verdict.problems.into_iter().chain(outdated(entry, option));
        problems.extend(found.map(|problem| problem.at(&option.span)));
    }
    // systemd stops at a setting that it refuses, so what seems to be missing may only be that one.
    if !problems.iter().any(Problem::is_error) {
        problems.extend(whole_unit::review(name, &accepted));
    }
    Problem::sort(&mut problems);
    problems
}

/// Whether any type of unit has this section.
pub(crate) fn is_section(name: &str) -> bool {
    TYPE_SECTIONS.contains(&name) || COMMON_SECTIONS.contains(&name)
}

/// Whether any section has this option.
pub(crate) fn is_option(name: &str) -> bool {
    catalog().sections_with(name).next().is_some()
}

/// Whether an empty value clears the option's earlier values. Otherwise systemd ignores it.
pub(crate) fn can_be_reset(section: &str, name: &str) -> bool {
    catalog().find(section, name).is_none_or(|entry| entry.has(Flag::Resets))
}

fn refused(why: impl std::fmt::Display, help: impl Into<String>) -> Problem {
    Problem::error(format!("systemd would refuse this unit: {why}"), help)
}

fn ignored(what: impl std::fmt::Display, help: impl Into<String>) -> Problem {
    Problem::warning(format!("systemd would ignore {what}"), help)
}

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

fn unknown_option(option: &UnitOption, sections: &[&str]) -> Option<Problem> {
    let UnitOption { section, name, .. } = option;
    // `check` has already named a scheduling option that is out of place.
    if name.starts_with(EXTENSION_PREFIX) || option_names().any(|ours| ours == name) {
        return None;
    }
    let homes: Vec<_> = catalog().sections_with(name).collect();
    let help = if let Some(home) = homes.iter().find(|home| sections.contains(home)) {
        format!("move it to [{home}]")
    } else if !homes.is_empty() {
        format!("it belongs in [{}], in a unit of that type", homes.join("] or ["))
    } else if let Some(meant) = closest(name, catalog().names_in(section)) {
        format!("did you mean {meant}=?")
    } else {
        "check its spelling against `man systemd.directives`".to_owned()
    };
    let what = format!("{}=, which [{section}] does not have", name.escape_debug());
    Some(ignored(what, help).at(&option.span))
}

fn outdated(entry: &Entry, option: &UnitOption) -> Option<Problem> {
    let name = &option.name;
    if entry.has(Flag::Removed) {
        return Some(ignored(format!("{name}=, which it no longer supports"), "remove it"));
    }
    let message = format!("{name}= is deprecated, and a newer systemd may ignore it");
    Some(Problem::warning(message, format!("use {}=", entry.successor?)))
}
