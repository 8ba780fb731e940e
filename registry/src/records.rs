//! The decoded records of one scope at one revision, and the model values that they add up to.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use etcd_client::KeyValue;
use fleet_model::{
    Assignment, Attendance, Cluster, DesiredState, Global, Intent, Machine, MachineId,
    MachineSettings, Placement, Presence, Rank, TextId, Token, Unit, UnitFile, UnitName, UnitSpec,
    UnitStatus,
};

use crate::codec::{self, Damage, FORMAT};
use crate::key::Key;
use crate::{Error, Lease};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterId(pub String);

pub(crate) struct Entry<T> {
    pub value: T,
    pub created: i64,
    pub modified: i64,
}

type Table<K, T> = BTreeMap<K, Entry<T>>;
type Specs = HashMap<(UnitName, TextId), Arc<UnitSpec>>;

#[derive(Default)]
pub struct Records {
    pub(crate) revision: i64,
    cluster: Table<(), (u32, ClusterId)>,
    pub(crate) texts: Table<TextId, Arc<UnitFile>>,
    units: Table<UnitName, Intent>,
    globals: Table<UnitName, (Intent, Rank)>,
    pub(crate) placements: Table<UnitName, Placement>,
    assignments: Table<(UnitName, MachineId), Intent>,
    statuses: Table<(UnitName, MachineId), UnitStatus>,
    pub(crate) presences: Table<MachineId, (Presence, Lease)>,
    settings: Table<MachineId, MachineSettings>,
    pub(crate) roster: Table<MachineId, Attendance>,
    imported: Table<UnitName, ()>,
    /// A record that cannot be read is not one that has been deleted.
    pub(crate) damaged: Table<Key, String>,
    /// Saves reading every unit's options again on every pass.
    specs: Specs,
}

/// What one machine has been told to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Orders {
    pub cluster: ClusterId,
    pub settings: Option<MachineSettings>,
    pub assigned: Vec<Assignment>,
    pub globals: Vec<Global>,
    /// Those of the units asked about that the cluster has, here or not.
    pub known: BTreeSet<UnitName>,
    pub unreadable: BTreeSet<UnitName>,
}

fn set<K: Ord, T>(
    table: &mut Table<K, T>,
    key: K,
    stored: Option<&KeyValue>,
    decode: impl FnOnce(&[u8]) -> Result<T, Damage>,
) -> Result<(), Damage> {
    table.remove(&key);
    if let Some(kv) = stored {
        let (created, modified) = (kv.create_revision(), kv.mod_revision());
        table.insert(key, Entry { value: decode(kv.value())?, created, modified });
    }
    Ok(())
}

fn of_unit<'a, T>(
    table: &'a Table<(UnitName, MachineId), T>,
    name: &UnitName,
) -> impl Iterator<Item = (&'a MachineId, &'a T)> {
    let from = table.range((name.clone(), MachineId::lowest())..);
    from.take_while(move |((unit, _), _)| unit == name).map(|((_, machine), e)| (machine, &e.value))
}

impl Records {
    /// Takes in a record's new value, or its deletion.
    pub(crate) fn absorb(&mut self, key: Key, kv: Option<&KeyValue>) {
        let outcome = match key.clone() {
            Key::Leader | Key::UnitWrites | Key::Fence(_) => Ok(()),
            Key::Cluster => set(&mut self.cluster, (), kv, codec::decode_cluster),
            Key::Text(id) => set(&mut self.texts, id, kv, |bytes| codec::decode_text(id, bytes)),
            Key::Unit(name) => set(&mut self.units, name, kv, codec::decode_unit),
            Key::Global(name) => set(&mut self.globals, name, kv, codec::decode_global),
            Key::Placement(name) => set(&mut self.placements, name, kv, codec::decode_placement),
            Key::Assignment(machine, name) => {
                set(&mut self.assignments, (name, machine), kv, codec::decode_assignment)
            }
            Key::Status(machine, name) => {
                set(&mut self.statuses, (name, machine), kv, codec::decode_status)
            }
            Key::Presence(id) => {
                let lease = Lease(kv.map_or(0, KeyValue::lease));
                set(&mut self.presences, id, kv, |bytes| {
                    Ok((codec::decode_presence(bytes)?, lease))
                })
            }
            Key::Settings(id) => set(&mut self.settings, id, kv, codec::decode_settings),
            Key::Roster(id) => set(&mut self.roster, id, kv, codec::decode_attendance),
            Key::Imported(name) => set(&mut self.imported, name, kv, |_| Ok(())),
        };
        self.damaged.remove(&key);
        if let (Err(Damage(cause)), Some(kv)) = (outcome, kv) {
            let value = format!("the record {key} cannot be read: {cause}");
            tracing::warn!("{value}");
            let (created, modified) = (kv.create_revision(), kv.mod_revision());
            self.damaged.insert(key, Entry { value, created, modified });
        }
    }

    pub(crate) fn check_format(&self) -> Result<(), Error> {
        self.intact(&Key::Cluster)?;
        match self.cluster.get(&()) {
            Some(Entry { value: (format, _), .. }) if *format > FORMAT => {
                Err(Error::NewerFormat(*format))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn has_cluster(&self) -> bool {
        self.cluster.contains_key(&())
    }

    fn intact(&self, key: &Key) -> Result<(), Error> {
        self.damaged.get(key).map_or(Ok(()), |entry| Err(Error::Unreadable(entry.value.clone())))
    }

    pub(crate) fn has(&self, key: &Key) -> bool {
        match key {
            Key::Text(id) => self.texts.contains_key(id),
            Key::Presence(machine) => self.presences.contains_key(machine),
            _ => false,
        }
    }

    pub(crate) fn texts_in_use(&self) -> impl Iterator<Item = TextId> {
        let intents = self.units.values().chain(self.assignments.values());
        let globals = self.globals.values().map(|entry| entry.value.0.text);
        intents.map(|entry| entry.value.text).chain(globals)
    }

    /// When the unit's record was last written, or 0 if there is none.
    pub(crate) fn unit_revision(&self, name: &UnitName) -> i64 {
        let damaged = || self.damaged.get(&Key::Unit(name.clone())).map(|entry| entry.modified);
        self.units.get(name).map(|entry| entry.modified).or_else(damaged).unwrap_or_default()
    }

    /// A line for each record that cannot be read.
    pub fn damage(&self) -> Vec<String> {
        self.damaged.values().map(|entry| entry.value.clone()).collect()
    }

    pub fn unit_names(&self) -> impl Iterator<Item = &UnitName> {
        self.units.keys()
    }

    pub fn intent(&self, name: &UnitName) -> Option<&Intent> {
        self.units.get(name).map(|entry| &entry.value)
    }

    pub fn unit(&self, name: &UnitName) -> Result<Option<Unit>, Error> {
        self.intact(&Key::Unit(name.clone()))?;
        self.intent(name).map(|intent| self.resolve(name, intent)).transpose()
    }

    pub fn rank(&self, name: &UnitName) -> Option<Rank> {
        self.globals.get(name).map(|entry| entry.value.1)
    }

    /// A turn later than every global's.
    pub fn next_turn(&self) -> u64 {
        self.globals.values().map(|entry| entry.value.1.turn.saturating_add(1)).max().unwrap_or(0)
    }

    pub fn placement(&self, name: &UnitName) -> Option<&Placement> {
        self.placements.get(name).map(|entry| &entry.value)
    }

    pub fn status(&self, name: &UnitName, machine: &MachineId) -> Option<&UnitStatus> {
        self.statuses.get(&(name.clone(), machine.clone())).map(|entry| &entry.value)
    }

    /// By unit, then machine.
    pub fn statuses(&self) -> impl Iterator<Item = (&UnitName, &MachineId, &UnitStatus)> {
        self.statuses.iter().map(|((name, machine), entry)| (name, machine, &entry.value))
    }

    pub fn statuses_of(&self, name: &UnitName) -> impl Iterator<Item = (&MachineId, &UnitStatus)> {
        of_unit(&self.statuses, name)
    }

    /// Whether the unit has an old copy, which goes when the new one is ready.
    pub(crate) fn is_moving(&self, name: &UnitName) -> bool {
        of_unit(&self.assignments, name).nth(1).is_some()
    }

    pub fn was_imported(&self, name: &UnitName) -> bool {
        self.imported.contains_key(name)
    }

    pub fn settings(&self, machine: &MachineId) -> Option<&MachineSettings> {
        self.settings.get(machine).map(|entry| &entry.value)
    }

    pub fn roster(&self) -> impl Iterator<Item = (&MachineId, Attendance)> {
        self.roster.iter().map(|(machine, entry)| (machine, entry.value))
    }

    /// The machines that are gone, but that the leader has not given up.
    pub fn awaited(&self) -> impl Iterator<Item = &MachineId> {
        self.roster.keys().filter(|machine| !self.is_alive(machine))
    }

    pub fn is_alive(&self, machine: &MachineId) -> bool {
        self.presences.contains_key(machine)
            || self.intact(&Key::Presence(machine.clone())).is_err()
    }

    pub fn presence(&self, machine: &MachineId) -> Option<&Presence> {
        self.presences.get(machine).map(|entry| &entry.value.0)
    }

    /// The live machines whose records can be read.
    pub fn machines(&self) -> impl Iterator<Item = Machine> {
        self.presences.iter().filter_map(|(id, presence)| {
            self.intact(&Key::Settings(id.clone())).ok()?;
            Some(Machine::new(id.clone(), &presence.value.0.metadata, self.settings(id)))
        })
    }

    fn resolve(&self, name: &UnitName, intent: &Intent) -> Result<Unit, Error> {
        if let Some(spec) = self.specs.get(&(name.clone(), intent.text)) {
            return Ok(Unit { spec: spec.clone(), intent: *intent });
        }
        let unreadable = |why: &dyn std::fmt::Display| {
            Error::Unreadable(format!("the stored text of {name} cannot be used: {why}"))
        };
        self.intact(&Key::Text(intent.text)).map_err(|error| unreadable(&error))?;
        let file = self.texts.get(&intent.text).ok_or_else(|| unreadable(&"it is missing"))?;
        let spec = UnitSpec::new(name.clone(), file.value.clone()).map_err(|e| unreadable(&e))?;
        Ok(Unit { spec: Arc::new(spec), intent: *intent })
    }

    /// The planner's input, from the records of [`Scope::Everything`](crate::Scope::Everything).
    pub fn cluster(&mut self) -> Cluster {
        let mut cluster = self.assemble();
        // What remains of a destroyed unit need not be readable to be withdrawn.
        let destroyed = |name: &UnitName| self.unit_revision(name) == 0;
        let damaged = self.damaged.keys().filter_map(|key| match key {
            Key::Assignment(machine, name) => Some((name, machine)),
            _ => None,
        });
        for (name, machine) in self.assignments.keys().map(|(n, m)| (n, m)).chain(damaged) {
            if cluster.unreadable.contains(name) && destroyed(name) {
                let spec = Arc::new(UnitSpec::best_effort(name.clone(), ""));
                let (state, token) = (DesiredState::Inactive, Token::NONE);
                let intent = Intent { text: spec.file.id(), state, run: token, request: token };
                let remains =
                    Assignment { unit: Unit { spec, intent }, since: i64::from(u32::MAX) };
                let on = cluster.assignments.entry(name.clone()).or_default();
                on.entry(machine.clone()).or_insert(remains);
            }
        }
        cluster.unreadable.retain(|name| !destroyed(name));
        cluster
    }

    fn assemble(&mut self) -> Cluster {
        let mut cluster = Cluster::default();
        let mut specs = Specs::new();
        let mut unreadable = self.units_with_damaged_records();
        let mut resolve = |name: &UnitName, intent: &Intent| {
            let key = (name.clone(), intent.text);
            if let Some(spec) = specs.get(&key) {
                return Some(Unit { spec: spec.clone(), intent: *intent });
            }
            match self.resolve(name, intent) {
                Ok(unit) => {
                    specs.insert(key, unit.spec.clone());
                    Some(unit)
                }
                Err(error) => {
                    tracing::warn!("{error}");
                    unreadable.insert(name.clone());
                    None
                }
            }
        };
        let active = self.units.iter().filter(|(_, e)| e.value.state != DesiredState::Inactive);
        for (name, entry) in active {
            let regular = resolve(name, &entry.value).filter(|unit| !unit.spec.constraints.global);
            cluster.units.extend(regular.map(|unit| (name.clone(), unit)));
        }
        for (name, Entry { value: (intent, rank), .. }) in &self.globals {
            let global = resolve(name, intent).map(|unit| Global { unit, rank: *rank });
            cluster.globals.extend(global.map(|global| (name.clone(), global)));
        }
        for ((name, machine), entry) in &self.assignments {
            let Some(unit) = resolve(name, &entry.value) else { continue };
            let on = cluster.assignments.entry(name.clone()).or_default();
            on.insert(machine.clone(), Assignment { unit, since: entry.created });
        }
        cluster.machines = self.machines().map(|machine| (machine.id.clone(), machine)).collect();
        cluster.placements =
            self.placements.iter().map(|(name, e)| (name.clone(), e.value.clone())).collect();
        cluster.refusals = (self.statuses.iter())
            .filter_map(|(key, e)| Some((key.clone(), (e.value.request, e.value.refusal()?))))
            .collect();
        for (name, on) in cluster.assignments.iter().filter(|(_, on)| on.len() > 1) {
            let ready = on.iter().filter(|(machine, Assignment { unit, .. })| {
                self.status(name, machine)
                    .is_some_and(|s| s.request == unit.intent.request && s.is_ready())
            });
            cluster.ready.extend(ready.map(|(machine, _)| (name.clone(), machine.clone())));
        }
        cluster.awaited = self.awaited().cloned().collect();
        cluster.unreadable = unreadable;
        self.specs = specs;
        cluster
    }

    /// A damaged status or placement is simply written again, so it holds no unit back.
    fn units_with_damaged_records(&self) -> BTreeSet<UnitName> {
        let mut names = BTreeSet::new();
        for key in self.damaged.keys() {
            match key {
                Key::Unit(name) | Key::Global(name) | Key::Assignment(_, name) => {
                    names.insert(name.clone());
                }
                Key::Presence(id) | Key::Settings(id) => {
                    let there = self.assignments.keys().filter(|(_, machine)| machine == id);
                    names.extend(there.map(|(name, _)| name.clone()));
                }
                _ => {}
            }
        }
        names
    }

    /// From the records of [`Scope::Agent`](crate::Scope::Agent).
    pub fn orders(&mut self, machine: &MachineId) -> Result<Orders, Error> {
        self.intact(&Key::Settings(machine.clone()))?;
        let emptied = || Error::Unreadable("the registry has lost its cluster record".into());
        let id = self.cluster.get(&()).ok_or_else(emptied)?.value.1.clone();
        let Cluster { assignments, globals, unreadable, .. } = self.assemble();
        Ok(Orders {
            cluster: id,
            settings: self.settings(machine).cloned(),
            known: self.units.keys().cloned().collect(),
            assigned: assignments.into_values().filter_map(|mut on| on.remove(machine)).collect(),
            globals: globals.into_values().collect(),
            unreadable,
        })
    }
}
