//! Takes over a fleet v1 cluster's units where they are.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_model::{
    Command, DesiredState, Event, MetadataChange, Nonce, Reading, Replace, UnitName, Verb, Write,
    check_as, decide,
};
use fleet_proto::v1::import_response::Item;
use fleet_proto::v1::import_response::item::Result as ItemResult;
use fleet_proto::v1::{self as pb, import_request};
use fleet_registry::{Imported, Records, Scope};

use crate::conflict::MAX_ATTEMPTS;
use crate::convert::parse_state;
use crate::error::ApiError;
use crate::events::{audit, log};
use crate::feature_level::FeatureGate;
use crate::machines::parse_metadata_change;
use crate::service::Service;

/// What an import does with one kind of thing that it is offered.
struct ImportPlan<T> {
    /// What is to be stored, in that order.
    writes: Vec<T>,
    /// A line of the answer for everything that was offered.
    items: Vec<Item>,
}

type UnitsByName = BTreeMap<UnitName, Imported>;

impl Service {
    /// Stores the units and metadata that the cluster does not have. One that cannot be imported is
    /// left out and named in the answer, and does not hold up the rest.
    pub(crate) async fn import(
        &self,
        request: pb::ImportRequest,
    ) -> Result<pb::ImportResponse, ApiError> {
        let pb::ImportRequest { units: mut offered, metadata, dry_run } = request;
        // Of conflicting globals fleet ran the first by name, so they take their turns that way.
        offered.sort_by(|a, b| a.name.cmp(&b.name));
        offered.dedup_by(|a, b| a.name == b.name);

        let records = self.joined_registry().await?.read(&Scope::Everything).await?;
        let units = plan_units(&records, &offered);
        let metadata = plan_metadata(&records, metadata);
        let mut items = units.items;
        items.extend(metadata.items);
        if dry_run {
            return Ok(pb::ImportResponse { items });
        }

        // Metadata goes first, or units would be evicted for the lack of it.
        self.set_metadata(&metadata.writes).await?;
        self.store_imported_units(records, units.writes, &offered).await?;
        let imported = items.iter().filter(|item| item.result() == ItemResult::Imported).count();
        if imported > 0 {
            self.record_afterwards(Event::new(format!("imported from fleet (items: {imported})")))
                .await;
        }
        Ok(pb::ImportResponse { items })
    }

    /// Stores `units`, which were planned from `records`, and plans again if any write is lost.
    async fn store_imported_units(
        &self,
        mut records: Records,
        mut units: Vec<Imported>,
        offered: &[import_request::Unit],
    ) -> Result<(), ApiError> {
        for _ in 0..MAX_ATTEMPTS {
            let audit = audit(units.iter().map(|unit| Event::new("imported").of(&unit.name)));
            let outcomes = self.registry.import_units(&records, &units, &audit).await?;
            if outcomes.iter().all(|outcome| outcome.is_stored()) {
                log(audit);
                return Ok(());
            }
            records = self.registry.read(&Scope::Everything).await?;
            units = plan_units(&records, offered).writes;
        }
        Err(ApiError::WriteConflict("others keep changing these units; import again".into()))
    }
}

fn item(name: impl ToString, result: ItemResult, detail: impl ToString) -> Item {
    Item { name: name.to_string(), result: result.into(), detail: detail.to_string() }
}

fn plan_units(records: &Records, offered: &[import_request::Unit]) -> ImportPlan<Imported> {
    let gate = FeatureGate::new(records);
    let mut items = BTreeMap::new();
    let mut units = UnitsByName::new();
    for (unit, turn) in offered.iter().zip(records.next_turn()..) {
        let line = match plan_unit(records, &gate, unit, turn) {
            Ok(None) => item(&unit.name, ItemResult::Unchanged, ""),
            Err(error) => item(&unit.name, ItemResult::LeftOut, error),
            Ok(Some(imported)) => {
                let line = item(&unit.name, ItemResult::Imported, summary(&imported));
                units.insert(imported.name.clone(), imported);
                line
            }
        };
        items.insert(unit.name.clone(), line);
    }
    // The engine would stop a follower whose target it does not know.
    while let Some(Orphan { follower, target }) = find_orphan(records, &units) {
        units.remove(&follower);
        let reason = format!("it follows {target}, which is not imported");
        items.insert(follower.to_string(), item(&follower, ItemResult::LeftOut, reason));
    }
    ImportPlan { writes: targets_first(units), items: items.into_values().collect() }
}

/// Decides what to store for one unit. There is nothing if the cluster has it already, or has had it.
fn plan_unit(
    records: &Records,
    gate: &FeatureGate,
    unit: &import_request::Unit,
    turn: u64,
) -> Result<Option<Imported>, ApiError> {
    let name: UnitName = unit.name.parse()?;
    if records.was_imported(&name) {
        return Ok(None);
    }
    // The unit must go on meaning what it has been running as.
    let spec = check_as(&name, &unit.contents, Reading::Legacy)
        .accept(&unit.contents)
        .map_err(|errors| ApiError::InvalidArgument(format!("{name}: {errors}")))?;
    if let Some(stored) = records.unit(&name)? {
        if stored.spec.version() == spec.version() {
            return Ok(None);
        }
        let reason = "a different unit of that name is stored";
        return Err(ApiError::FailedPrecondition(reason.into()));
    }
    gate.check(&spec)?;

    let state =
        if name.is_template() { DesiredState::Inactive } else { parse_state(unit.state())? };
    let is_placed =
        state != DesiredState::Inactive && !spec.placement.global && !unit.machine.is_empty();
    let machine = if is_placed { Some(unit.machine.parse()?) } else { None };
    let command = Command {
        name,
        verb: Verb::towards(state),
        spec: Some(Arc::new(spec)),
        replace: Replace::Never,
    };
    let write = decide(&command, None, None, Nonce::IMPORTED, turn)?.write;
    Ok(Some(Imported { name: command.name, write, machine }))
}

/// The state and the machine that a unit is imported with.
fn summary(imported: &Imported) -> String {
    let Write::Put(unit, _) = &imported.write else { return String::new() };
    match &imported.machine {
        Some(machine) => format!("{} on {}", unit.intent.state, machine.short()),
        None => unit.intent.state.to_string(),
    }
}

/// The units that this one follows with `MachineOf=`.
fn targets(imported: &Imported) -> impl Iterator<Item = &UnitName> {
    let unit = match &imported.write {
        Write::Put(unit, _) => Some(unit),
        Write::Nothing | Write::Delete => None,
    };
    unit.into_iter().flat_map(|unit| &unit.spec.placement.machine_of)
}

/// A placed unit whose `MachineOf=` target is neither stored nor being imported.
struct Orphan {
    follower: UnitName,
    target: UnitName,
}

fn find_orphan(records: &Records, units: &UnitsByName) -> Option<Orphan> {
    let is_missing =
        |target: &&UnitName| !units.contains_key(target) && records.intent(target).is_none();
    let mut placed = units.values().filter(|unit| unit.machine.is_some());
    placed.find_map(|unit| {
        let target = targets(unit).find(is_missing)?;
        Some(Orphan { follower: unit.name.clone(), target: target.clone() })
    })
}

/// Sorts the units so that each comes after those that it follows. A large import takes several
/// transactions, and a follower must not land before its target.
fn targets_first(mut remaining: UnitsByName) -> Vec<Imported> {
    let mut sorted = Vec::new();
    loop {
        let is_free = |unit: &&Imported| targets(unit).all(|name| !remaining.contains_key(name));
        let free: Vec<_> =
            remaining.values().filter(is_free).map(|unit| unit.name.clone()).collect();
        if free.is_empty() {
            break;
        }
        sorted.extend(free.iter().filter_map(|name| remaining.remove(name)));
    }
    // Only cycles and their followers remain.
    sorted.extend(remaining.into_values());
    sorted
}

/// Imports the keys that have no override yet.
fn plan_metadata(
    records: &Records,
    offered: Vec<pb::MetadataChange>,
) -> ImportPlan<MetadataChange> {
    let is_overridden = |change: &MetadataChange| {
        let settings = records.settings(&change.machine);
        settings.is_some_and(|settings| settings.metadata.contains_key(&change.key))
    };
    let mut plan = ImportPlan { writes: Vec::new(), items: Vec::new() };
    for change in offered {
        let name = format!("{}/{}", change.machine, change.key);
        match parse_metadata_change(change) {
            Err(error) => plan.items.push(item(name, ItemResult::LeftOut, error)),
            Ok(change) if is_overridden(&change) => {
                plan.items.push(item(name, ItemResult::Unchanged, ""));
            }
            Ok(change) => {
                let value = change.value.as_deref().unwrap_or("(removed)");
                plan.items.push(item(name, ItemResult::Imported, value));
                plan.writes.push(change);
            }
        }
    }
    plan
}
