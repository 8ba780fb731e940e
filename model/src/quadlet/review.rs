//! Goes through Podman's own sections of a Quadlet file, as its generator would.
//!
//! The host's Podman has the last word, since it may be newer or older than these tables.

use super::container::Container;
use super::image::ImageSource;
use super::kind::QuadletKind;
use super::mentions::Mention;
use crate::name::UnitName;
use crate::options::table::{SECTION, is_fleet_option};
use crate::problem::Problem;
use crate::text::suggest::closest;
use crate::unit_file::file::UnitFile;
use crate::unit_file::option::UnitOption;

/// The sections of such a file that systemd never sees.
pub(crate) fn podman_sections(kind: QuadletKind) -> [&'static str; 2] {
    [kind.section(), "Quadlet"]
}

/// Names what Podman would refuse, as errors, and what fleetd leaves out or changes, as warnings.
pub(crate) fn review(unit: &UnitName, kind: QuadletKind, file: &UnitFile) -> Vec<Problem> {
    let mut problems = Vec::new();
    for option in podman_sections(kind).into_iter().flat_map(|section| file.section(section)) {
        let problem = unknown_key(option).or_else(|| changed_meaning(unit, file, option));
        problems.extend(problem.map(|problem| problem.at(&option.span)));
    }
    let container = Container::of(unit, file).filter(|container| !container.is_pod());
    let has_root = container.is_some_and(|container| container.last("Rootfs").is_some());
    let needs_image = matches!(kind, QuadletKind::Container | QuadletKind::Image) && !has_root;
    if needs_image && ImageSource::of(unit, file).is_none() {
        let message = format!("[{}] has no Image=", kind.section());
        problems.push(Problem::error(message, "add one, as in Image=docker.io/library/nginx:1"));
    }
    if container.is_some() {
        problems.extend(file.in_force("Service").filter_map(refused_in_service));
    }
    problems
}

fn keys_of(section: &str) -> impl Iterator<Item = &'static str> {
    let lines = include_str!("keys.txt").lines().filter_map(|line| line.split_once(' '));
    lines.filter(move |(first, _)| *first == section).flat_map(|(_, keys)| keys.split(' '))
}

fn unknown_key(option: &UnitOption) -> Option<Problem> {
    let UnitOption { section, name, .. } = option;
    if keys_of(section).any(|key| key == name) {
        return None;
    }
    let help = match closest(name, keys_of(section)) {
        _ if is_fleet_option(name) => format!("move it to [{SECTION}]"),
        Some(meant) => format!("did you mean {meant}=?"),
        None => "check it against `man podman-systemd.unit` on the hosts".to_owned(),
    };
    let key = name.escape_debug();
    Some(Problem::error(format!("Podman up to 5.8 has no key {key}= in [{section}]"), help))
}

fn changed_meaning(unit: &UnitName, file: &UnitFile, option: &UnitOption) -> Option<Problem> {
    let UnitOption { name, value, .. } = option;
    let has_uses =
        || ["Uses", "WaitFor"].iter().any(|it| file.values(SECTION, it).next().is_some());
    let is_writable_copy = || {
        let is_relative = matches!(Mention::all_in(option)[..], [Mention::Relative(_)]);
        let mut flags = value.split([':', ',']);
        is_relative && !flags.any(|flag| matches!(flag, "ro" | "ro=true" | "readonly"))
    };
    let (message, help) = match name.as_str() {
        "ServiceName" => {
            let service = unit.in_systemd();
            (format!("ServiceName= is ignored, and the service is {service}"), "rename the file")
        }
        "Image" if matches!(ImageSource::of(unit, file), Some(ImageSource::AtStart)) => (
            "each host names this image as it starts, so it is neither pulled ahead nor pinned"
                .into(),
            "write the name out, or use a stack's variables",
        ),
        "AutoUpdate" => ("AutoUpdate= is ignored".into(), "roll out a new Image= instead"),
        "Pull" if !matches!(value.as_str(), "never" | "missing") => (
            format!("Pull={value} is ignored, since one version always runs one image"),
            "roll out a new Image= instead",
        ),
        "AddHost" if has_uses() => (
            "AddHost= has no effect beside Uses= or WaitFor=".into(),
            "put the name in the hosts' /etc/hosts",
        ),
        "Volume" | "Mount" if is_writable_copy() => (
            "this is a part of the unit's version, so it is mounted read-only".into(),
            "add ro, or keep data in a named volume",
        ),
        _ => return None,
    };
    Some(Problem::warning(message, help))
}

fn refused_in_service(option: &UnitOption) -> Option<Problem> {
    let allowed = match option.name.as_str() {
        "Type" => ["notify", "oneshot"],
        "KillMode" => ["mixed", "control-group"],
        _ => return None,
    };
    let UnitOption { name, value, span, .. } = option;
    (!allowed.contains(&value.as_str())).then(|| {
        let message = format!("Podman refuses {name}={value} for a container");
        Problem::error(message, format!("write {}, or remove it", allowed.join(" or "))).at(span)
    })
}
