//! The other units that systemd starts, stops or needs together with a unit.

use std::collections::BTreeSet;

use super::spec::UnitSpec;
use crate::name::UnitName;
use crate::quadlet::mentions::referenced_units;
use crate::text::words::words;

/// The options of `[Unit]` that name a unit without which systemd refuses to start this one.
pub(crate) const REQUIREMENT_OPTIONS: [&str; 4] = ["Requires", "Requisite", "BindsTo", "BindTo"];

impl UnitSpec {
    /// The units without which systemd refuses to start this one.
    pub fn requires(&self) -> BTreeSet<UnitName> {
        let mut names = self.units_named_by("Unit", &REQUIREMENT_OPTIONS);
        let joined = referenced_units(&self.name, &self.file).into_iter();
        names.extend(joined.filter(UnitName::is_container_or_pod));
        names
    }

    /// The units whose stop makes systemd stop this one.
    pub fn stops_with(&self) -> BTreeSet<UnitName> {
        let mut names = self.requires();
        names.extend(self.units_named_by("Unit", &["PartOf"]));
        names.extend(self.units_named_by("Service", &["Slice"]));
        names
    }

    /// The units that systemd stops when this one starts or stops.
    pub fn stops(&self) -> BTreeSet<UnitName> {
        let mut names = self.units_named_by("Unit", &["Conflicts", "PropagatesStopTo"]);
        if self.name.quadlet_kind().is_none() {
            names.extend(self.units_named_by("Install", &["RequiredBy"]));
        }
        names
    }

    /// The units that starting this one makes systemd look for, or start.
    pub fn pulls_in(&self) -> BTreeSet<UnitName> {
        let mut names = self.requires();
        names.extend(self.units_named_by("Unit", &["Wants", "Upholds"]));
        names.extend(self.units_named_by("Service", &["Slice"]));
        names.extend(self.triggers());
        names
    }

    /// What a timer, path, socket or automount starts, unless that is a new instance each time.
    pub fn triggers(&self) -> BTreeSet<UnitName> {
        let named = match self.name.unit_type() {
            "timer" => self.units_named_by("Timer", &["Unit"]),
            "path" => self.units_named_by("Path", &["Unit"]),
            "socket" if self.connection_template().is_some() => return BTreeSet::new(),
            "socket" => self.units_named_by("Socket", &["Service"]),
            "automount" => return self.namesake("mount"),
            _ => return BTreeSet::new(),
        };
        if named.is_empty() { self.namesake("service") } else { named }
    }

    /// The unit with the same stem and another type. The set is empty if that is no valid name.
    fn namesake(&self, unit_type: &str) -> BTreeSet<UnitName> {
        let name = format!("{}.{unit_type}", self.name.stem());
        name.parse().into_iter().collect()
    }

    /// For a socket with `Accept=yes`, the template that systemd starts for each connection.
    pub fn connection_template(&self) -> Option<UnitName> {
        if self.name.unit_type() != "socket" || !self.is_enabled("Socket", "Accept") {
            return None;
        }
        format!("{}@.service", self.name.prefix()).parse().ok()
    }

    fn units_named_by(&self, section: &str, options: &[&str]) -> BTreeSet<UnitName> {
        let values = options.iter().flat_map(|option| self.file.values(section, option));
        values.flat_map(|value| self.unit_names_in(value)).collect()
    }

    /// The units that one of this unit's values lists. A word that is no unit name, perhaps for
    /// holding a specifier that only systemd expands, cannot be a unit of the cluster.
    pub(crate) fn unit_names_in(&self, value: &str) -> Vec<UnitName> {
        let expanded = self.name.as_instance().expand(value);
        let words = words(&expanded).unwrap_or_default();
        words.iter().filter_map(|word| word.parse().ok()).collect()
    }
}
