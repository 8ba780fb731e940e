//! Converts stacks and their rollouts.
//!
//! Stored messages cannot be renamed, so some differ from the model's types: a `Slot` is an
//! [`InstanceId`], a `Flight` an [`InFlight`], a `Leg` an [`UpdatePhase`], and a `Tally` a
//! [`ZoneProgress`].

use std::collections::BTreeSet;

use fleet_model::Nonce;
use fleet_model::stack::{
    CanaryGate, InFlight, InstanceId, Purpose, Releases, RevisionId, RevisionNote, Rollout, Stack,
    State, UpdatePhase, ZoneProgress,
};

use crate::fields::{
    Malformed, format_optional, format_set, meaning, number, parse, parse_optional, parse_set,
};
use crate::revisions::{parse_vars, vars_as_json};
use crate::v1 as pb;
use crate::v1::rollout::{self, flight};

const PURPOSES: [(Purpose, rollout::Purpose); 7] = [
    (Purpose::Apply, rollout::Purpose::Apply),
    (Purpose::Follow, rollout::Purpose::Follow),
    (Purpose::Scale, rollout::Purpose::Scale),
    (Purpose::Restart, rollout::Purpose::Restart),
    (Purpose::Undo, rollout::Purpose::Undo),
    (Purpose::Delete, rollout::Purpose::Delete),
    (Purpose::Secret, rollout::Purpose::Secret),
];

const STATES: [(State, rollout::State); 6] = [
    (State::Rolling, rollout::State::Rolling),
    (State::Paused, rollout::State::Paused),
    (State::Stalled, rollout::State::Stalled),
    (State::Done, rollout::State::Done),
    (State::RolledBack, rollout::State::RolledBack),
    (State::Superseded, rollout::State::Superseded),
];

const GATES: [(CanaryGate, rollout::Gate); 2] = [
    (CanaryGate::AwaitingPromotion, rollout::Gate::AwaitingPromotion),
    (CanaryGate::Open, rollout::Gate::Open),
];

const UPDATE_PHASES: [(UpdatePhase, flight::Leg); 4] = [
    (UpdatePhase::Removing, flight::Leg::Removing),
    (UpdatePhase::Updating, flight::Leg::Updating),
    (UpdatePhase::Canary, flight::Leg::Canary),
    (UpdatePhase::Proven, flight::Leg::Proven),
];

fn encode_instance_id(id: &InstanceId) -> pb::Slot {
    pb::Slot { unit: id.unit.to_string(), machine: format_optional(id.machine.as_ref()) }
}

fn decode_instance_id(slot: pb::Slot) -> Result<InstanceId, Malformed> {
    Ok(InstanceId { unit: parse(&slot.unit)?, machine: parse_optional(&slot.machine)? })
}

fn decode_instance_ids(slots: Vec<pb::Slot>) -> Result<BTreeSet<InstanceId>, Malformed> {
    slots.into_iter().map(decode_instance_id).collect()
}

fn encode_in_flight(id: &InstanceId, update: &InFlight) -> rollout::Flight {
    let InFlight { phase, zone, was_up, seen } = update;
    let (seen_on, starts) = seen.clone().unzip();
    rollout::Flight {
        slot: Some(encode_instance_id(id)),
        leg: number(&UPDATE_PHASES, *phase),
        zone: zone.clone(),
        was_up: *was_up,
        seen_on: format_optional(seen_on),
        starts: starts.unwrap_or_default(),
    }
}

fn decode_in_flight(flight: rollout::Flight) -> Result<(InstanceId, InFlight), Malformed> {
    let rollout::Flight { slot, leg, zone, was_up, seen_on, starts } = flight;
    let seen = parse_optional(&seen_on)?.map(|machine| (machine, starts));
    let id = decode_instance_id(slot.unwrap_or_default())?;
    let phase = meaning(&UPDATE_PHASES, leg)?;
    Ok((id, InFlight { phase, zone, was_up, seen }))
}

fn encode_progress(progress: &ZoneProgress) -> rollout::Tally {
    let ZoneProgress { group, zone, done, in_flight, total } = progress.clone();
    rollout::Tally { group, zone, done, in_flight, total }
}

fn decode_progress(tally: rollout::Tally) -> ZoneProgress {
    let rollout::Tally { group, zone, done, in_flight, total } = tally;
    ZoneProgress { group, zone, done, in_flight, total }
}

impl From<&Rollout> for pb::Rollout {
    fn from(rollout: &Rollout) -> Self {
        let gates = rollout.gates.iter().map(|(group, gate)| (*group, number(&GATES, *gate)));
        let flights = rollout.in_flight.iter().map(|(id, update)| encode_in_flight(id, update));
        Self {
            revision: rollout.revision.0,
            purpose: number(&PURPOSES, rollout.purpose),
            back_to: rollout.back_to.map(|id| id.0),
            token: rollout.nonce.0,
            created: rollout.created,
            state: number(&STATES, rollout.state),
            author: rollout.note.author.clone(),
            commit: rollout.note.commit.clone(),
            message: rollout.note.message.clone(),
            back: rollout.back,
            attempt: rollout.attempt,
            finished: rollout.finished,
            gates: gates.collect(),
            flights: flights.collect(),
            were_down: rollout.were_down.iter().map(encode_instance_id).collect(),
            tallies: rollout.progress.iter().map(encode_progress).collect(),
            obstacle: rollout.obstacle.clone(),
            problems: rollout.problems.clone(),
            warnings: rollout.warnings.clone(),
        }
    }
}

impl TryFrom<pb::Rollout> for Rollout {
    type Error = Malformed;

    fn try_from(rollout: pb::Rollout) -> Result<Self, Malformed> {
        let decode_gate = |(group, gate)| Ok((group, meaning(&GATES, gate)?));
        let gates = rollout.gates.into_iter().map(decode_gate);
        let in_flight = rollout.flights.into_iter().map(decode_in_flight);
        Ok(Self {
            revision: RevisionId(rollout.revision),
            purpose: meaning(&PURPOSES, rollout.purpose)?,
            back_to: rollout.back_to.map(RevisionId),
            nonce: Nonce(rollout.token),
            created: rollout.created,
            state: meaning(&STATES, rollout.state)?,
            note: RevisionNote {
                author: rollout.author,
                commit: rollout.commit,
                message: rollout.message,
            },
            back: rollout.back,
            attempt: rollout.attempt,
            finished: rollout.finished,
            gates: gates.collect::<Result<_, Malformed>>()?,
            in_flight: in_flight.collect::<Result<_, _>>()?,
            were_down: decode_instance_ids(rollout.were_down)?,
            progress: rollout.tallies.into_iter().map(decode_progress).collect(),
            obstacle: rollout.obstacle,
            problems: rollout.problems,
            warnings: rollout.warnings,
        })
    }
}

impl From<&Stack> for pb::Stack {
    fn from(stack: &Stack) -> Self {
        let released = stack.releases.0.iter().map(|id| id.0);
        Self {
            parent: format_optional(stack.parent.as_ref()),
            current: stack.current.map(|id| id.0),
            previous: stack.previous.map(|id| id.0),
            releases: Some(pb::stack::Releases { revisions: released.collect() }),
            vars: vars_as_json(&stack.vars),
            inherited: vars_as_json(&stack.inherited),
            tried: vars_as_json(&stack.tried),
            trouble: stack.follow_error.clone(),
            unverified: stack.unverified.iter().map(encode_instance_id).collect(),
            removed: format_set(&stack.removed),
            rollout: Some((&stack.rollout).into()),
            history: stack.history.iter().map(Into::into).collect(),
        }
    }
}

impl TryFrom<pb::Stack> for Stack {
    type Error = Malformed;

    fn try_from(message: pb::Stack) -> Result<Self, Malformed> {
        let history = message.history.into_iter().map(Rollout::try_from);
        let mut stack = Self {
            parent: parse_optional(&message.parent)?,
            current: message.current.map(RevisionId),
            previous: message.previous.map(RevisionId),
            releases: Releases::default(),
            vars: parse_vars(message.vars)?,
            inherited: parse_vars(message.inherited)?,
            tried: parse_vars(message.tried)?,
            follow_error: message.trouble,
            unverified: decode_instance_ids(message.unverified)?,
            removed: parse_set(&message.removed)?,
            rollout: message.rollout.unwrap_or_default().try_into()?,
            history: history.collect::<Result<_, _>>()?,
        };
        stack.releases = match message.releases {
            Some(stored) => Releases(stored.revisions.into_iter().map(RevisionId).collect()),
            // An older daemon has written the record, and dropped the field.
            None => Releases::of_history(stack.previous, stack.current, stack.rollouts()),
        };
        Ok(stack)
    }
}

#[cfg(test)]
mod tests {
    use fleet_model::stack::Vars;

    use super::*;

    /// Every instance but the first has a machine, as a global's does.
    fn instance(number: usize) -> InstanceId {
        InstanceId {
            unit: format!("a@{number}.service").parse().unwrap(),
            machine: (number > 0).then(|| "m1".parse().unwrap()),
        }
    }

    fn one_variable(json: &str) -> Vars {
        [("v".into(), json.parse().unwrap())].into()
    }

    /// A rollout with no field left at its default, and an update in each phase.
    fn full_rollout(purpose: Purpose, state: State) -> Rollout {
        let in_flight = UPDATE_PHASES.iter().enumerate().map(|(number, &(phase, _))| {
            let seen = instance(number).machine.map(|machine| (machine, vec![1, 2]));
            (instance(number), InFlight { phase, zone: "az=a".into(), was_up: true, seen })
        });
        let progress = ZoneProgress {
            group: "g".into(),
            zone: "az=a".into(),
            done: 1,
            in_flight: 2,
            total: 3,
        };
        Rollout {
            state,
            back: true,
            back_to: Some(RevisionId(1)),
            attempt: 2,
            note: RevisionNote {
                author: "ann".into(),
                commit: "abc".into(),
                message: "why".into(),
            },
            finished: 3,
            gates: (0..).zip(GATES.map(|(gate, _)| gate)).collect(),
            in_flight: in_flight.collect(),
            were_down: [instance(1)].into(),
            progress: vec![progress],
            obstacle: Some("this".into()),
            problems: vec!["that".into()],
            warnings: vec!["the other".into()],
            ..Rollout::new(RevisionId(4), purpose, Nonce(5), 6)
        }
    }

    #[test]
    fn every_field_and_enum_value_round_trips() {
        let mut history = Vec::new();
        for ((purpose, _), (state, _)) in PURPOSES.into_iter().zip(STATES) {
            history.push(full_rollout(purpose, state));
        }
        let stack = Stack {
            parent: "p".parse().ok(),
            current: Some(RevisionId(2)),
            previous: Some(RevisionId(1)),
            releases: Releases(vec![RevisionId(2)]),
            vars: one_variable(r#""1""#),
            inherited: one_variable("1.1e-25"),
            tried: one_variable(r#"{"a":[true]}"#),
            follow_error: Some("why".into()),
            unverified: [instance(0)].into(),
            removed: [instance(2).unit].into(),
            rollout: history[0].clone(),
            history,
        };
        assert_eq!(pb::Stack::from(&stack).try_into(), Ok(stack));
    }

    #[test]
    fn an_empty_message_is_malformed() {
        assert!(Stack::try_from(pb::Stack::default()).is_err());
    }
}
