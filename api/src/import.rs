//! Taking over a fleet v1 cluster's units where they are.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_model::{
    Command, DesiredState, MetadataChange, Nonce, Reading, Replace, UnitName, Verb, Write,
    check_as, decide,
};
use fleet_proto::v1::import_response::Item;
use fleet_proto::v1::import_response::item::Result as Fate;
use fleet_proto::v1::{self as pb, import_request};
use fleet_registry::{Imported, Records, Scope};

use crate::Service;
use crate::error::ApiError;
use crate::execute::ROUNDS;
use crate::service::parse_state;
use crate::settings::parse_change;

fn item(name: impl ToString, fate: Fate, detail: impl ToString) -> Item {
    Item { name: name.to_string(), result: fate.into(), detail: detail.to_string() }
}

impl Service {
    pub(crate) async fn import(
        &self,
        mut request: pb::ImportRequest,
    ) -> Result<pb::ImportResponse, ApiError> {
        // Of conflicting globals fleet ran the first by name, so they take their turns that way.
        request.units.sort_by(|a, b| a.name.cmp(&b.name));
        request.units.dedup_by(|a, b| a.name == b.name);
        let registry = self.registry().await?;
        let records = registry.read(&Scope::Everything).await?;
        let (units, mut items) = sort_units(&records, &request.units);
        let changes = sort_metadata(&records, request.metadata, &mut items);
        if request.dry_run {
            return Ok(pb::ImportResponse { items });
        }
        // Metadata goes first, or units would be evicted for the lack of it.
        self.set_metadata(&changes).await?;
        let (mut records, mut units) = (records, units);
        for _ in 0..ROUNDS {
            if !registry
                .import_units(&records, &units)
                .await?
                .contains(&fleet_registry::WriteOutcome::Conflict)
            {
                return Ok(pb::ImportResponse { items });
            }
            records = registry.read(&Scope::Everything).await?;
            units = sort_units(&records, &request.units).0;
        }
        Err(ApiError::Conflict("others keep changing these units; import again".into()))
    }
}

/// What to store, and a line for every unit.
fn sort_units(records: &Records, offered: &[import_request::Unit]) -> (Vec<Imported>, Vec<Item>) {
    let mut items = BTreeMap::new();
    let mut units = BTreeMap::new();
    for (unit, turn) in offered.iter().zip(records.next_turn()..) {
        let line = match judge(records, unit, turn) {
            Ok(None) => item(&unit.name, Fate::Unchanged, ""),
            Err(error) => item(&unit.name, Fate::LeftOut, error),
            Ok(Some(imported)) => {
                let line = item(&unit.name, Fate::Imported, summary(&imported));
                units.insert(imported.name.clone(), imported);
                line
            }
        };
        items.insert(unit.name.clone(), line);
    }
    // The engine would stop a follower whose target it does not know.
    while let Some((follower, target)) = orphan(records, &units) {
        units.remove(&follower);
        let line =
            item(&follower, Fate::LeftOut, format!("it follows {target}, which is not imported"));
        items.insert(follower.to_string(), line);
    }
    (in_storing_order(units), items.into_values().collect())
}

/// A large import takes several transactions, and a follower must not land before its target.
fn in_storing_order(mut units: BTreeMap<UnitName, Imported>) -> Vec<Imported> {
    let mut ordered = Vec::new();
    loop {
        let is_free = |unit: &&Imported| targets(unit).all(|target| !units.contains_key(target));
        let free: Vec<_> = units.values().filter(is_free).map(|unit| unit.name.clone()).collect();
        if free.is_empty() {
            // Only cycles and their followers remain.
            return ordered.into_iter().chain(units.into_values()).collect();
        }
        ordered.extend(free.iter().filter_map(|name| units.remove(name)));
    }
}

fn targets(imported: &Imported) -> impl Iterator<Item = &UnitName> {
    let unit = if let Write::Put(unit, _) = &imported.write { Some(unit) } else { None };
    unit.into_iter().flat_map(|unit| &unit.spec.placement.machine_of)
}

fn orphan(records: &Records, units: &BTreeMap<UnitName, Imported>) -> Option<(UnitName, UnitName)> {
    let missing =
        |target: &&UnitName| !units.contains_key(target) && records.intent(target).is_none();
    let mut placed = units.values().filter(|unit| unit.machine.is_some());
    placed.find_map(|unit| Some((unit.name.clone(), targets(unit).find(missing)?.clone())))
}

/// `None` for a unit that is here already, or has been.
fn judge(
    records: &Records,
    unit: &import_request::Unit,
    turn: u64,
) -> Result<Option<Imported>, ApiError> {
    let name: UnitName = unit.name.parse()?;
    if records.was_imported(&name) {
        return Ok(None);
    }
    // The unit must go on meaning what it has been running as.
    let spec = check_as(&name, &unit.contents, Reading::Legacy).accept(&unit.contents);
    let spec = Arc::new(spec.map_err(|errors| ApiError::Invalid(format!("{name}: {errors}")))?);
    match records.unit(&name)? {
        Some(stored) if stored.spec.version() == spec.version() => return Ok(None),
        Some(_) => {
            return Err(ApiError::Conflict("a different unit of that name is stored".into()));
        }
        None => {}
    }
    let state =
        if name.is_template() { DesiredState::Inactive } else { parse_state(unit.state())? };
    let placed =
        state != DesiredState::Inactive && !spec.placement.global && !unit.machine.is_empty();
    let machine = placed.then(|| unit.machine.parse()).transpose()?;
    let command =
        Command { name, verb: Verb::towards(state), spec: Some(spec), replace: Replace::Never };
    let write = decide(&command, None, None, Nonce::IMPORTED, turn)?.write;
    Ok(Some(Imported { name: command.name, write, machine }))
}

fn summary(Imported { write, machine, .. }: &Imported) -> String {
    let Write::Put(unit, _) = write else { return String::new() };
    let place = machine.as_ref().map(|machine| format!(" on {}", machine.short()));
    format!("{}{}", unit.intent.state, place.unwrap_or_default())
}

/// The changes for keys that have no override yet.
fn sort_metadata(
    records: &Records,
    offered: Vec<pb::MetadataChange>,
    items: &mut Vec<Item>,
) -> Vec<MetadataChange> {
    let is_set = |change: &MetadataChange| {
        records.settings(&change.machine).is_some_and(|set| set.metadata.contains_key(&change.key))
    };
    let mut changes = Vec::new();
    for change in offered {
        let name = format!("{}/{}", change.machine, change.key);
        items.push(match parse_change(change) {
            Err(error) => item(name, Fate::LeftOut, error),
            Ok(change) if is_set(&change) => item(name, Fate::Unchanged, ""),
            Ok(change) => {
                let line =
                    item(name, Fate::Imported, change.value.as_deref().unwrap_or("(removed)"));
                changes.push(change);
                line
            }
        });
    }
    changes
}
