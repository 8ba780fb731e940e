//! Makes one service of those that Podman's generator has written for a unit.
//!
//! The generator gives each network and volume a service of its own, which the container requires.
//! Units that share one would then share that service, and one unit's update would stop the others.
//! So its commands become the first steps of each unit that refers to it.

use std::collections::BTreeMap;

use crate::problem::Problem;
use crate::systemd_name::SystemdName;
use crate::unit_file::file::UnitFile;

/// The options of `[Unit]` that list units.
pub(crate) const DEPENDENCY_OPTIONS: [&str; 15] = [
    "After",
    "Before",
    "BindsTo",
    "Conflicts",
    "OnFailure",
    "OnSuccess",
    "PartOf",
    "PropagatesReloadTo",
    "PropagatesStopTo",
    "ReloadPropagatedFrom",
    "Requires",
    "Requisite",
    "StopPropagatedFrom",
    "Upholds",
    "Wants",
];

/// A unit file that is being written.
#[derive(Default)]
pub(super) struct UnitText {
    text: String,
    section: String,
}

impl UnitText {
    pub fn open(&mut self, section: &str) {
        if self.section != section {
            self.text += &format!("[{section}]\n");
            self.section = section.to_owned();
        }
    }

    pub fn push(&mut self, section: &str, name: &str, value: &str) {
        self.open(section);
        self.text += &format!("{name}={value}\n");
    }
}

impl From<UnitText> for String {
    fn from(unit: UnitText) -> Self {
        unit.text
    }
}

/// One service as the generator has written it.
pub struct GeneratedService(UnitFile);

impl GeneratedService {
    pub fn parse(text: String) -> Result<Self, Problem> {
        UnitFile::parse(text).map(Self)
    }

    /// Its last `ExecStart=`.
    pub fn command(&self) -> Option<&str> {
        self.0.values("Service", "ExecStart").last()
    }

    /// The text of this service, which first does the work of the others and so needs none of them.
    /// One that is `None` has no work left.
    pub fn absorb(&self, others: &BTreeMap<SystemdName, Option<Self>>) -> String {
        let mut text = UnitText::default();
        for option in others.values().flatten().flat_map(|other| other.0.options()) {
            match (option.section.as_str(), option.name.as_str()) {
                ("Service", "ExecStartPre" | "ExecStart") => {
                    text.push("Service", "ExecStartPre", &option.value);
                }
                ("Service", name @ ("Environment" | "EnvironmentFile")) => {
                    text.push("Service", name, &option.value);
                }
                ("Unit", name @ ("After" | "Requires" | "Wants" | "RequiresMountsFor")) => {
                    text.push("Unit", name, &without(others, &option.value));
                }
                _ => {}
            }
        }
        for option in self.0.options() {
            match (option.section.as_str(), option.name.as_str()) {
                // The generator's input is gone by the time that systemd would look for it.
                ("Unit", "SourcePath") => {}
                ("Unit", name) if DEPENDENCY_OPTIONS.contains(&name) => {
                    text.push("Unit", name, &without(others, &option.value));
                }
                (section, name) => text.push(section, name, &option.value),
            }
        }
        text.into()
    }
}

/// The list less these services. systemd ignores a list of dependencies that is empty.
fn without<T>(services: &BTreeMap<SystemdName, T>, list: &str) -> String {
    let is_kept = |word: &&str| services.keys().all(|service| service.as_str() != *word);
    list.split(' ').filter(is_kept).collect::<Vec<_>>().join(" ")
}
