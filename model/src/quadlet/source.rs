//! Writes the files that Podman's generator is given.
//!
//! They are the user's own, less what the cluster decides, and with names and paths as they are on
//! the host. They are written from the parsed options, so Podman reads what fleetd has read.

use super::container::Container;
use super::kind::QuadletKind;
use super::mentions::{Mention, resolve};
use super::service::{DEPENDENCY_OPTIONS, UnitText};
use crate::name::UnitName;
use crate::unit_file::file::UnitFile;
use crate::unit_file::option::UnitOption;

/// The unit's folder of files, as systemd expands it.
const FILES_FOLDER: &str = "%t/fleet/files/%n";

impl UnitName {
    /// The name under which the generator is given the unit's file, and by which others refer to it.
    pub fn generator_file_name(&self) -> String {
        if self.quadlet_kind() == Some(QuadletKind::Container) {
            return self.to_string();
        }
        format!("{}.{}", self.flat_stem(), self.unit_type())
    }
}

/// The text from which the generator is to make the unit's service.
pub fn generator_source(unit: &UnitName, file: &UnitFile) -> String {
    let mut text = UnitText::default();
    for option in file.options().iter().filter(|option| !is_left_to_cluster(unit, option)) {
        text.push(&option.section, &option.name, &value_on_host(unit, option));
    }
    // A file may consist of its section's name alone.
    text.open(unit.quadlet_kind().map_or("Unit", QuadletKind::section));
    if let Some(container) = Container::of(unit, file) {
        add_name(&mut text, container);
    }
    text.into()
}

/// The text of a pod or a container that another joins. The generator needs only its name.
pub fn source_of_peer(unit: &UnitName, file: &UnitFile) -> String {
    let mut text = UnitText::default();
    if let Some(container) = Container::of(unit, file) {
        add_name(&mut text, container);
        if !container.is_pod() {
            text.push("Container", "Rootfs", "/nonexistent");
        }
    }
    text.into()
}

fn add_name(text: &mut UnitText, container: Container) {
    if container.is_pod() {
        text.push("Pod", "PodName", &container.name());
    } else {
        text.push("Container", "ContainerName", &container.name());
    }
}

/// Whether the option would decide when a unit starts, what it is called or which image it runs.
fn is_left_to_cluster(unit: &UnitName, option: &UnitOption) -> bool {
    let is_of_podman = unit.quadlet_kind().is_some_and(|kind| kind.section() == option.section);
    let is_pull = option.name == "Pull" && option.value != "never";
    option.section == "Install"
        || (is_of_podman && (is_pull || matches!(&*option.name, "ServiceName" | "AutoUpdate")))
}

fn value_on_host(unit: &UnitName, option: &UnitOption) -> String {
    let mut value = option.value.clone();
    if option.section == "Unit" && DEPENDENCY_OPTIONS.contains(&option.name.as_str()) {
        let names: Vec<_> = value.split_whitespace().map(|name| in_systemd(unit, name)).collect();
        value = names.join(" ");
    } else if option.section == "Container" && option.name == "EnvironmentFile" {
        value = environment_files(option);
    } else {
        for mention in Mention::all_in(option) {
            value = with_mention_replaced(unit, option, mention);
        }
    }
    // Only a container's service keeps its instance, so for the others systemd would expand `%i` to
    // nothing.
    if unit.quadlet_kind() == Some(QuadletKind::Container) {
        return value;
    }
    let pieces: Vec<_> = value.split("%%").map(|piece| unit.expand(piece)).collect();
    pieces.join("%%")
}

fn in_systemd(unit: &UnitName, written: &str) -> String {
    match resolve(unit, written) {
        Ok(name) if name.quadlet_kind().is_some() => name.in_systemd().to_string(),
        _ => written.to_owned(),
    }
}

fn environment_files(option: &UnitOption) -> String {
    let mentions = Mention::all_in(option);
    let on_host = |word: &str| {
        let path = word.trim_matches(['"', '\'']);
        let is_relative =
            mentions.iter().any(|it| matches!(it, Mention::Relative(it) if *it == path));
        if is_relative { format!("{FILES_FOLDER}/{path}") } else { word.to_owned() }
    };
    option.value.split_whitespace().map(on_host).collect::<Vec<_>>().join(" ")
}

fn with_mention_replaced(unit: &UnitName, option: &UnitOption, mention: Mention) -> String {
    let value = &option.value;
    match mention {
        Mention::NamedVolume => value.clone(),
        Mention::Quadlet(written) => match resolve(unit, written) {
            Ok(name) => value.replacen(written, &name.generator_file_name(), 1),
            Err(_) => value.clone(),
        },
        Mention::Relative(path) => {
            let moved = value.replacen(path, &format!("{FILES_FOLDER}/{path}"), 1);
            if option.name == "Mount" { read_only_mount(&moved) } else { read_only_volume(&moved) }
        }
    }
}

/// A version's files are shared with the cache and replaced at each release, so whatever a
/// container wrote there would do harm and then be lost. `U` would change their owner.
fn changes_files(flag: &str) -> bool {
    let name = flag.split('=').next().unwrap_or(flag);
    matches!(name, "ro" | "readonly" | "rw" | "readwrite" | "U" | "chown" | "z" | "Z" | "relabel")
}

fn read_only_volume(value: &str) -> String {
    let mut parts = value.splitn(3, ':');
    let (source, target) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let others = parts.flat_map(|flags| flags.split(',')).filter(|flag| !changes_files(flag));
    format!("{source}:{target}:{}", others.chain(["ro", "z"]).collect::<Vec<_>>().join(","))
}

fn read_only_mount(value: &str) -> String {
    let others = value.split(',').filter(|field| !changes_files(field));
    others.chain(["ro=true", "relabel=shared"]).collect::<Vec<_>>().join(",")
}
