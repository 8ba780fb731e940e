//! Finds what the options of a Quadlet file name: other Quadlet files, plain files and volumes.

use std::collections::BTreeSet;

use super::kind::QuadletKind;
use crate::inputs::file::FilePath;
use crate::name::{InvalidName, UnitName};
use crate::unit_file::file::UnitFile;
use crate::unit_file::option::UnitOption;

/// A part of an option's value that names something.
#[derive(Clone, Copy)]
pub(crate) enum Mention<'a> {
    /// Another Quadlet file, perhaps with specifiers.
    Quadlet(&'a str),
    /// A path that is found from the file's own folder.
    Relative(&'a str),
    /// A volume that Podman keeps under a name.
    NamedVolume,
}

impl<'a> Mention<'a> {
    /// All that the option names.
    pub fn all_in(option: &'a UnitOption) -> Vec<Self> {
        let value = option.value.as_str();
        let before_colon = value.split_once(':').map(|(first, _)| first);
        let mention = match (option.section.as_str(), option.name.as_str()) {
            ("Container", "Image" | "Pod") | ("Volume", "Image") => Self::quadlet(value),
            ("Container" | "Pod", "Network") => Self::quadlet(before_colon.unwrap_or(value)),
            // A volume with no source lasts only as long as its container.
            ("Container" | "Pod", "Volume") => before_colon.and_then(Self::volume_source),
            ("Container", "Mount") => Self::mount_source(value),
            ("Container", "EnvironmentFile") => {
                let paths = value.split_whitespace().map(|path| path.trim_matches(['"', '\'']));
                return paths.filter(|path| !is_host_path(path)).map(Self::Relative).collect();
            }
            _ => None,
        };
        mention.into_iter().collect()
    }

    fn quadlet(text: &'a str) -> Option<Self> {
        let (_, suffix) = text.rsplit_once('.')?;
        let is_quadlet = QuadletKind::of_suffix(suffix).is_some() && !text.contains('/');
        is_quadlet.then_some(Self::Quadlet(text))
    }

    fn volume_source(source: &'a str) -> Option<Self> {
        if is_host_path(source) {
            None
        } else if source.starts_with('.') {
            Some(Self::Relative(source))
        } else {
            Self::quadlet(source).or(Some(Self::NamedVolume))
        }
    }

    fn mount_source(value: &'a str) -> Option<Self> {
        let fields = || value.split(',').filter_map(|field| field.split_once('='));
        let (_, source) = fields().find(|(key, _)| matches!(*key, "source" | "src"))?;
        match fields().find(|(key, _)| *key == "type") {
            Some((_, "volume" | "bind")) | None => Self::volume_source(source),
            Some(_) => Self::quadlet(source),
        }
    }

    /// The file beside the unit file that must travel with it.
    pub fn file(self) -> Option<Result<FilePath, InvalidName>> {
        match self {
            Self::Relative(path) => Some(path.parse()),
            Self::Quadlet(name) => Some(file_of(name).parse()),
            Self::NamedVolume => None,
        }
    }
}

/// The paths that start with a specifier, such as `%h`, or with a variable, are the host's too.
fn is_host_path(path: &str) -> bool {
    let name_specifiers = ["%n", "%N", "%p", "%P", "%i", "%I", "%j", "%J"];
    path.starts_with(['/', '%', '$']) && !name_specifiers.iter().any(|it| path.starts_with(it))
}

/// The name of the file that defines a unit. An instance is made from its template.
pub(crate) fn file_of(name: &str) -> String {
    match (name.split_once('@'), name.rsplit_once('.')) {
        (Some((prefix, _)), Some((_, suffix))) => format!("{prefix}@.{suffix}"),
        _ => name.to_owned(),
    }
}

/// The unit that `unit` means by this name. A template stands for its instance of the same name.
pub(crate) fn resolve(unit: &UnitName, written: &str) -> Result<UnitName, InvalidName> {
    let name: UnitName = unit.expand(written).parse()?;
    match unit.instance() {
        Some(instance) if name.is_template() => name.with_instance(instance),
        _ => Ok(name),
    }
}

/// The options that Podman acts on in a unit of this name. Any other unit has none.
pub(crate) fn own_options<'a>(
    unit: &UnitName,
    file: &'a UnitFile,
) -> impl Iterator<Item = &'a UnitOption> {
    let section = unit.quadlet_kind().map(QuadletKind::section);
    section.into_iter().flat_map(|section| file.in_force(section))
}

/// The Quadlet units that the unit's file refers to.
pub(crate) fn referenced_units(unit: &UnitName, file: &UnitFile) -> BTreeSet<UnitName> {
    if unit.quadlet_kind().is_none() {
        return BTreeSet::new();
    }
    let unit = unit.as_instance();
    let mentions = own_options(&unit, file).flat_map(Mention::all_in);
    let resolved = mentions.filter_map(|mention| match mention {
        Mention::Quadlet(written) => resolve(&unit, written).ok(),
        Mention::Relative(_) | Mention::NamedVolume => None,
    });
    resolved.filter(|other| *other != unit).collect()
}
