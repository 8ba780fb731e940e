//! Looking up the units that are already stored, in the cluster or in a copy of it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use fleet_client::Client;
use fleet_model::{Snapshot, UnitFile, UnitName, UnitSpec};
use fleet_proto::encode_files;
use fleet_proto::v1::Unit;

use crate::output::complain;

/// Stored units by name, with their text.
pub(crate) type StoredUnits = BTreeMap<String, Unit>;

/// Where stored units are looked up.
#[derive(Clone, Copy)]
pub(crate) enum Store<'a> {
    Cluster(&'a Client),
    Snapshot(&'a Snapshot),
}

impl Store<'_> {
    /// Those of the units, and of their templates, that are stored.
    pub(super) async fn fetch(self, mut names: BTreeSet<UnitName>) -> Result<StoredUnits> {
        let templates: Vec<_> = names.iter().filter_map(UnitName::template).collect();
        names.extend(templates);
        let units = match self {
            Self::Cluster(client) => client.get_units(&names).await?,
            Self::Snapshot(snapshot) => {
                let found = names.iter().filter_map(|name| snapshot.unit(name));
                found.map(|unit| as_listed(&unit.spec)).collect()
            }
        };
        Ok(units.into_iter().map(|unit| (unit.name.clone(), unit)).collect())
    }
}

/// A unit's name and text, as the API would list them.
fn as_listed(spec: &UnitSpec) -> Unit {
    Unit {
        name: spec.name.to_string(),
        hash: spec.version().to_string(),
        contents: spec.file.text().to_owned(),
        legacy_contents: spec.file.legacy_text().unwrap_or_default().to_owned(),
        files: encode_files(&spec.file.manifest().files),
        ..Unit::default()
    }
}

/// A text that, submitted today, means what the stored unit does.
pub(super) fn effective_text(unit: &Unit) -> &str {
    if unit.legacy_contents.is_empty() { &unit.contents } else { &unit.legacy_contents }
}

/// Warns of each stored text that keeps a meaning which is not systemd's, once for all its units.
pub(crate) fn warn_of_legacy_readings<'a>(units: impl IntoIterator<Item = &'a Unit>) {
    let mut warned_of = BTreeSet::new();
    for Unit { name, contents, legacy_contents, .. } in units {
        if legacy_contents.is_empty() || warned_of.contains(contents) {
            continue;
        }
        warned_of.insert(contents);
        let place = match UnitFile::first_ambiguous_line(contents) {
            Some(line) => format!("line {line}"),
            None => "its text".to_owned(),
        };
        complain!(
            "WARNING: Unit {name} was stored by an earlier version, which read {place} otherwise than systemd does. It keeps that meaning until its file is given to `start --replace` or `apply`."
        );
    }
}
