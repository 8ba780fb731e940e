//! The decoded records of one scope at one revision.

mod access;
mod assemble;
mod ledger;
mod leftovers;
mod news;
mod operations;
mod stacks;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use etcd_client::KeyValue;
use fleet_model::stack::{Ownership, Revision, RevisionId, Stack, StackName};
use fleet_model::{
    Credential, CredentialName, Enrolment, FailureDomain, Fingerprint, History, Intent,
    Invalidated, Liveness, Machine, MachineCondition, MachineId, MachineSettings, Operation,
    OperationId, Placement, Presence, Rank, Step, TextId, Unit, UnitFile, UnitName, UnitSpec,
    UnitStatus,
};

use ledger::Ledger;
pub use ledger::UNPLACED;
pub use news::News;

use crate::audit::Digest;
use crate::codec::{self, Damage, FORMAT};
use crate::key::Key;
use crate::{ClusterId, Error, SessionId};

/// The cluster's own record.
pub(crate) struct Header {
    pub format: u32,
    pub id: ClusterId,
    pub epoch: u64,
    pub contents: Contents,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Contents {
    Whole,
    /// Lost in a disaster.
    Emptied,
    BeingRestored,
}

/// What an assignment's record holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Assigned {
    pub intent: Intent,
    pub history: History,
}

/// A record as etcd or a backup has it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Raw<'a> {
    pub value: &'a [u8],
    pub created: i64,
    pub modified: i64,
    pub lease: i64,
}

#[derive(Clone)]
pub(crate) struct Entry<T> {
    pub value: T,
    pub created: i64,
    pub modified: i64,
}

type Table<K, T> = BTreeMap<K, Entry<T>>;

#[derive(Default)]
pub struct Records {
    pub(crate) revision: i64,
    pub(crate) digest: Digest,
    cluster: Table<(), Header>,
    pub(crate) texts: Table<TextId, Arc<UnitFile>>,
    units: Table<UnitName, (Intent, Ownership)>,
    globals: Table<UnitName, (Intent, Rank)>,
    pub(crate) placements: Table<UnitName, Placement>,
    assignments: Table<(UnitName, MachineId), Assigned>,
    statuses: Table<(UnitName, MachineId), UnitStatus>,
    pub(crate) presences: Table<MachineId, (Presence, SessionId)>,
    settings: Table<MachineId, MachineSettings>,
    pub(crate) roster: Table<MachineId, Liveness>,
    /// Since when, in seconds since 1970.
    pub(crate) losses: Table<MachineId, u64>,
    imported: Table<UnitName, ()>,
    policy: Table<(), Option<FailureDomain>>,
    vacancies: Table<MachineId, OperationId>,
    operations: Table<OperationId, Operation>,
    steps: Table<(OperationId, u32), Step>,
    stacks: Table<StackName, Stack>,
    revisions: Table<(StackName, RevisionId), Arc<Revision>>,
    staged: Table<(UnitName, MachineId), (Intent, Rank)>,
    troubles: Table<MachineId, MachineCondition>,
    credentials: Table<CredentialName, Credential>,
    enrolments: Table<MachineId, Enrolment>,
    /// When, in seconds since 1970.
    revocations: Table<Fingerprint, u64>,
    controls: Table<MachineId, IpAddr>,
    /// A record that cannot be read is not one that has been deleted.
    pub(crate) damaged: Table<Key, String>,
    /// Each unit's text as it was last read, which saves reading its options again.
    specs: HashMap<UnitName, Arc<UnitSpec>>,
    /// Since the last refresh. `None` stands for everything.
    changes: Option<Invalidated>,
    commands: usize,
    has_had_units: bool,
    /// Kept only once it has been asked for.
    ledger: Option<Ledger>,
}

/// One record's change, on its way into a table.
struct Swap<'a> {
    stored: Option<Raw<'a>>,
    /// When the entry that it displaced was written.
    displaced: Option<i64>,
}

impl Swap<'_> {
    fn set<K: Ord, T>(
        &mut self,
        table: &mut Table<K, T>,
        key: K,
        decode: impl FnOnce(&[u8]) -> Result<T, Damage>,
    ) -> Result<(), Damage> {
        self.displaced = table.remove(&key).map(|entry| entry.modified);
        if let Some(Raw { value, created, modified, .. }) = self.stored {
            table.insert(key, Entry { value: decode(value)?, created, modified });
        }
        Ok(())
    }
}

fn entries_of<'a, T>(
    table: &'a Table<(UnitName, MachineId), T>,
    name: &UnitName,
) -> impl Iterator<Item = (&'a MachineId, &'a Entry<T>)> {
    let from = table.range((name.clone(), MachineId::lowest())..);
    from.take_while(move |((unit, _), _)| unit == name).map(|((_, machine), e)| (machine, e))
}

impl Records {
    /// Takes in a record's new value, or its deletion.
    pub(crate) fn absorb(&mut self, key: Key, kv: Option<&KeyValue>) {
        self.absorb_raw(
            key,
            kv.map(|kv| Raw {
                value: kv.value(),
                created: kv.create_revision(),
                modified: kv.mod_revision(),
                lease: kv.lease(),
            }),
        );
    }

    pub(crate) fn absorb_raw(&mut self, key: Key, raw: Option<Raw>) {
        let mut swap = Swap { stored: raw, displaced: None };
        let outcome = match key.clone() {
            Key::Leader | Key::StackWrites | Key::Fence(_) | Key::Events(_) => Ok(()),
            Key::UnitWrites => {
                self.has_had_units = raw.is_some();
                Ok(())
            }
            Key::Cluster => swap.set(&mut self.cluster, (), codec::decode_cluster),
            Key::Text(id) => swap.set(&mut self.texts, id, |bytes| codec::decode_text(id, bytes)),
            Key::Unit(name) => swap.set(&mut self.units, name, codec::decode_unit),
            Key::Global(name) => swap.set(&mut self.globals, name, codec::decode_global),
            Key::Placement(name) => swap.set(&mut self.placements, name, codec::decode_placement),
            Key::Assignment(machine, name) => {
                swap.set(&mut self.assignments, (name, machine), codec::decode_assignment)
            }
            Key::Status(machine, name) => {
                swap.set(&mut self.statuses, (name, machine), codec::decode_status)
            }
            Key::Presence(id) => {
                let lease = SessionId(raw.map_or(0, |raw| raw.lease));
                swap.set(&mut self.presences, id, |bytes| {
                    Ok((codec::decode_presence(bytes)?, lease))
                })
            }
            Key::Settings(id) => swap.set(&mut self.settings, id, codec::decode_settings),
            Key::Roster(id) => swap.set(&mut self.roster, id, codec::decode_attendance),
            Key::Lost(id) => swap.set(&mut self.losses, id, codec::decode_lost),
            Key::Imported(name) => swap.set(&mut self.imported, name, |_| Ok(())),
            Key::Policy => swap.set(&mut self.policy, (), codec::decode_policy),
            Key::Vacancy(machine) => swap.set(&mut self.vacancies, machine, codec::decode_vacancy),
            Key::Operation(id) => swap.set(&mut self.operations, id, codec::decode_operation),
            Key::Stack(name) => swap.set(&mut self.stacks, name, codec::decode_stack),
            Key::Revision(name, id) => {
                swap.set(&mut self.revisions, (name, id), codec::decode_revision)
            }
            Key::Staged(machine, name) => {
                swap.set(&mut self.staged, (name, machine), codec::decode_global)
            }
            Key::Credential(name) => {
                swap.set(&mut self.credentials, name, codec::decode_credential)
            }
            Key::Enrolment(machine) => {
                swap.set(&mut self.enrolments, machine, codec::decode_enrolment)
            }
            Key::Revocation(id) => swap.set(&mut self.revocations, id, codec::decode_revocation),
            Key::Control(machine) => swap.set(&mut self.controls, machine, codec::decode_control),
            Key::Trouble(machine) => swap.set(&mut self.troubles, machine, codec::decode_trouble),
            Key::Step(id, index) => swap.set(&mut self.steps, (id, index), codec::decode_step),
        };
        let displaced = self.damaged.remove(&key).map(|entry| entry.modified).or(swap.displaced);
        for written in displaced.into_iter().chain(raw.map(|raw| raw.modified)) {
            self.digest.toggle(&key, written);
        }
        if let (Err(Damage(cause)), Some(Raw { created, modified, .. })) = (outcome, raw) {
            let value = format!("the record {key} cannot be read: {cause}");
            tracing::warn!("{value}");

            self.damaged.insert(key, Entry { value, created, modified });
        }
    }

    /// Keeps only what the next listing can inherit, so that there are never two in memory.
    pub(crate) fn shed(&mut self) {
        let Self { texts, specs, .. } = std::mem::take(self);
        (self.texts, self.specs) = (texts, specs);
    }

    /// Takes over what an earlier listing has read of the texts that are still in use.
    pub(crate) fn inherit(&mut self, earlier: &Self, has_texts: bool) {
        let in_use: BTreeSet<_> = self.texts_in_use().collect();
        if !has_texts {
            let texts = earlier.texts.iter().filter(|(id, _)| in_use.contains(id));
            self.texts.extend(texts.map(|(id, entry)| (*id, entry.clone())));
        }
        let specs =
            earlier.specs.iter().filter(|(_, spec)| self.texts.contains_key(&spec.file.id()));
        self.specs = specs.map(|(name, spec)| (name.clone(), spec.clone())).collect();
    }

    pub(crate) fn check_format(&self) -> Result<(), Error> {
        self.intact(&Key::Cluster)?;
        match self.header() {
            Some(header) if header.format > FORMAT => Err(Error::NewerFormat(header.format)),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_usable(&self) -> Result<(), Error> {
        self.check_format()?;
        if self.is_being_restored() { Err(Error::Restoring) } else { Ok(()) }
    }

    pub(crate) fn header(&self) -> Option<&Header> {
        self.cluster.get(&()).map(|entry| &entry.value)
    }

    pub fn cluster_id(&self) -> Option<&ClusterId> {
        self.header().map(|header| &header.id)
    }

    pub fn is_being_restored(&self) -> bool {
        self.header().is_some_and(|header| header.contents == Contents::BeingRestored)
    }

    /// Only for records of every kind. To submit a unit is to go on without a restore.
    pub fn check_not_emptied(&self) -> Result<(), Error> {
        let is_emptied = self.header().is_some_and(|header| header.contents == Contents::Emptied);
        if is_emptied && !self.has_had_units { Err(Error::Emptied) } else { Ok(()) }
    }

    pub fn troubles(&self) -> impl Iterator<Item = (&MachineId, MachineCondition)> {
        self.troubles.iter().map(|(machine, entry)| (machine, entry.value))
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
        let units = self.units.values().map(|entry| entry.value.0.text);
        let globals =
            self.globals.values().chain(self.staged.values()).map(|entry| entry.value.0.text);
        self.assignments.values().map(|entry| entry.value.intent.text).chain(units).chain(globals)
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
        self.units.get(name).map(|entry| &entry.value.0)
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
        entries_of(&self.statuses, name).map(|(machine, entry)| (machine, &entry.value))
    }

    pub fn was_imported(&self, name: &UnitName) -> bool {
        self.imported.contains_key(name)
    }

    pub fn settings(&self, machine: &MachineId) -> Option<&MachineSettings> {
        self.settings.get(machine).map(|entry| &entry.value)
    }

    pub fn cordoned(&self) -> impl Iterator<Item = &MachineId> {
        self.settings.iter().filter(|(_, entry)| entry.value.cordoned).map(|(machine, _)| machine)
    }

    pub fn headroom(&self) -> Result<Option<&FailureDomain>, Error> {
        self.intact(&Key::Policy)?;
        Ok(self.policy.get(&()).and_then(|entry| entry.value.as_ref()))
    }

    pub fn roster(&self) -> impl Iterator<Item = (&MachineId, Liveness)> {
        self.roster.iter().map(|(machine, entry)| (machine, entry.value))
    }

    /// The machines that are gone, but that the leader has not given up.
    pub fn awaited(&self) -> impl Iterator<Item = &MachineId> {
        self.roster.keys().filter(|machine| !self.is_alive(machine))
    }

    /// The machines that the leader has given up lately, and that have not come back.
    pub fn lost(&self) -> impl Iterator<Item = &MachineId> {
        self.losses.keys().filter(|id| !self.is_alive(id) && !self.roster.contains_key(id))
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
        self.presences.keys().filter_map(|id| self.machine(id))
    }

    fn machine(&self, id: &MachineId) -> Option<Machine> {
        self.intact(&Key::Settings(id.clone())).ok()?;
        let trouble = self.troubles.get(id).map(|entry| entry.value);
        Some(Machine { trouble, ..Machine::new(id.clone(), self.presence(id)?, self.settings(id)) })
    }

    fn resolve(&self, name: &UnitName, intent: &Intent) -> Result<Unit, Error> {
        if let Some(spec) = self.specs.get(name).filter(|spec| spec.file.id() == intent.text) {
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
}
