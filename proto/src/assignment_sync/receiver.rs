//! The worker's side, which applies each update to its copy.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleet_link::{ClusterId, Delivery, MachineAssignments};
use fleet_model::{Assignment, Global, Rank, TextId, Unit, UnitFile, UnitName, UnitSpec};

use super::entries::{decode_position, text_of, unit_in};
use crate::codec::{decode_history, decode_intent, decode_settings, decode_text};
use crate::fields::{DecodeError, Malformed, parse, parse_set};
use crate::workers as pb;
use crate::workers::entry::Kind;

/// A worker's copy of its assignments. It outlasts the connection that it came by.
#[derive(Default)]
pub struct AssignmentReceiver {
    entries: BTreeMap<String, Held>,
    texts: BTreeMap<TextId, Arc<UnitFile>>,
}

struct Held {
    entry: pb::Entry,
    meaning: Meaning,
}

enum Meaning {
    Assigned(Assignment),
    Global(Global),
    Template(Arc<UnitSpec>),
    /// A later release may have written it. The agent leaves such a unit as it is.
    Unreadable(UnitName),
}

impl AssignmentReceiver {
    /// The entries that need not be sent again.
    pub fn held(&self) -> BTreeMap<String, pb::Entry> {
        self.entries.iter().map(|(key, held)| (key.clone(), held.entry.clone())).collect()
    }

    /// Applies the update, and returns the whole assignments. After an error the copy is empty, so
    /// that the next connection sends everything.
    pub fn apply(&mut self, mut update: pb::AssignmentUpdate) -> Result<Delivery, Malformed> {
        let delivery = self.apply_entries(&mut update).and_then(|()| self.delivery(update));
        if delivery.is_err() {
            *self = Self::default();
        }
        delivery
    }

    fn apply_entries(&mut self, update: &mut pb::AssignmentUpdate) -> Result<(), Malformed> {
        for (id, text) in std::mem::take(&mut update.texts) {
            let id = parse(&id)?;
            // The entries that need a text which cannot be read become unreadable below.
            if let Ok(file) = decode_text(&id, text) {
                self.texts.insert(id, file);
            }
        }
        for key in &update.removed {
            self.entries.remove(key);
        }
        for (key, entry) in std::mem::take(&mut update.changed) {
            let unit = unit_in(&key).ok_or_else(|| Malformed::new(format!("{key} is no unit")))?;
            let meaning = self.read(&unit, entry.clone()).unwrap_or(Meaning::Unreadable(unit));
            self.entries.insert(key, Held { entry, meaning });
        }
        let in_use: BTreeSet<_> =
            self.entries.values().filter_map(|held| text_of(&held.entry)).collect();
        self.texts.retain(|id, _| in_use.contains(id));
        Ok(())
    }

    fn read(&self, unit: &UnitName, entry: pb::Entry) -> Result<Meaning, DecodeError> {
        let file = text_of(&entry).and_then(|id| self.texts.get(&id)).ok_or("it has no text")?;
        let spec = Arc::new(UnitSpec::new(unit.clone(), file.clone())?);
        Ok(match entry.kind.ok_or("its kind is not known")? {
            Kind::Assigned(assigned) => {
                let assignment = assigned.assignment.unwrap_or_default();
                Meaning::Assigned(Assignment {
                    unit: Unit { spec, intent: decode_intent(assignment.intent)? },
                    since: assigned.since,
                    history: decode_history(assignment.history)?,
                })
            }
            Kind::Global(global) => Meaning::Global(Global {
                rank: Rank { never_started: global.never_started, turn: global.turn },
                unit: Unit { spec, intent: decode_intent(global.intent)? },
            }),
            Kind::Template(_) => Meaning::Template(spec),
        })
    }

    fn delivery(&self, update: pb::AssignmentUpdate) -> Result<Delivery, Malformed> {
        let mut assignments = MachineAssignments {
            cluster: ClusterId(update.cluster),
            position: decode_position(update.position.unwrap_or_default()),
            settings: update.settings.map(decode_settings).transpose().map_err(Malformed::new)?,
            assigned: Vec::new(),
            globals: Vec::new(),
            templates: Vec::new(),
            known: parse_set(&update.known)?,
            unreadable: parse_set(&update.unreadable)?,
        };
        for Held { meaning, .. } in self.entries.values() {
            match meaning {
                Meaning::Assigned(assignment) => assignments.assigned.push(assignment.clone()),
                Meaning::Global(global) => assignments.globals.push(global.clone()),
                Meaning::Template(spec) => assignments.templates.push(spec.clone()),
                Meaning::Unreadable(unit) => {
                    assignments.unreadable.insert(unit.clone());
                }
            }
        }
        Ok(Delivery { assignments, lost: update.lost.map(decode_position) })
    }
}
