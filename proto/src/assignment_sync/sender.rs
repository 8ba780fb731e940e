//! The control host's side, which works out each update.

use std::collections::{BTreeMap, BTreeSet};

use fleet_link::{Delivery, MachineAssignments};
use fleet_model::{Assignment, Global, UnitSpec};

use super::entries::{encode_position, key_of, text_of};
use crate::codec::{encode_history, encode_intent, encode_settings, encode_text};
use crate::fields::format_set;
use crate::workers::entry::{Assigned, Kind};
use crate::{records, workers as pb};

/// Knows what one worker has been sent.
pub struct AssignmentSender {
    held: BTreeMap<String, pb::Entry>,
}

impl AssignmentSender {
    /// `held` are the entries that the worker has already.
    pub fn new(held: BTreeMap<String, pb::Entry>) -> Self {
        Self { held }
    }

    /// The update that takes the worker from what it has to this delivery.
    pub fn update_to(&mut self, delivery: &Delivery) -> pb::AssignmentUpdate {
        let assignments = &delivery.assignments;
        let mut update = pb::AssignmentUpdate {
            cluster: assignments.cluster.0.clone(),
            position: Some(encode_position(&assignments.position)),
            lost: delivery.lost.as_ref().map(encode_position),
            settings: assignments.settings.as_ref().map(encode_settings),
            known: format_set(&assignments.known),
            unreadable: format_set(&assignments.unreadable),
            ..pb::AssignmentUpdate::default()
        };

        let mut earlier = std::mem::take(&mut self.held);
        let mut held_texts: BTreeSet<_> = earlier.values().filter_map(text_of).collect();
        for (spec, kind) in entries_of(assignments) {
            let key = key_of(&kind, &spec.name);
            let entry = pb::Entry { kind: Some(kind) };
            if earlier.remove(&key).as_ref() != Some(&entry) {
                update.changed.insert(key.clone(), entry.clone());
            }
            if held_texts.insert(spec.file.id()) {
                update.texts.insert(spec.file.id().to_string(), encode_text(&spec.file));
            }
            self.held.insert(key, entry);
        }
        update.removed = earlier.into_keys().collect();
        update
    }
}

fn entries_of(assignments: &MachineAssignments) -> Vec<(&UnitSpec, Kind)> {
    let mut entries = Vec::new();
    for Assignment { unit, since, history } in &assignments.assigned {
        let assignment = records::Assignment {
            intent: Some(encode_intent(&unit.intent)),
            history: encode_history(*history),
        };
        let assigned = Assigned { assignment: Some(assignment), since: *since };
        entries.push((&*unit.spec, Kind::Assigned(assigned)));
    }
    for Global { unit, rank } in &assignments.globals {
        let global = records::Global {
            intent: Some(encode_intent(&unit.intent)),
            never_started: rank.never_started,
            turn: rank.turn,
        };
        entries.push((&*unit.spec, Kind::Global(global)));
    }
    for template in &assignments.templates {
        entries.push((&**template, Kind::Template(template.file.id().0.to_vec())));
    }
    entries
}
