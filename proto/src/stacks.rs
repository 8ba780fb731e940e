//! Stacks and their rollouts to their messages and back.

use std::collections::BTreeSet;

use fleet_model::Nonce;
use fleet_model::stack::{
    CanaryGate, InFlight, InstanceId, Purpose, Releases, RevisionId, Rollout, Stack, State,
    UpdatePhase, ZoneProgress,
};

use crate::revisions::{parse_vars, vars_as_json};
use crate::v1::rollout::{self, flight};
use crate::{Malformed, meaning, number, or_empty, parse, parse_any, v1 as pb};

const PURPOSES: [(Purpose, rollout::Purpose); 6] = [
    (Purpose::Apply, rollout::Purpose::Apply),
    (Purpose::Follow, rollout::Purpose::Follow),
    (Purpose::Scale, rollout::Purpose::Scale),
    (Purpose::Restart, rollout::Purpose::Restart),
    (Purpose::Undo, rollout::Purpose::Undo),
    (Purpose::Delete, rollout::Purpose::Delete),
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
const LEGS: [(UpdatePhase, flight::Leg); 4] = [
    (UpdatePhase::Removing, flight::Leg::Removing),
    (UpdatePhase::Updating, flight::Leg::Updating),
    (UpdatePhase::Canary, flight::Leg::Canary),
    (UpdatePhase::Proven, flight::Leg::Proven),
];

fn slot(InstanceId { unit, machine }: &InstanceId) -> pb::Slot {
    pb::Slot { unit: unit.to_string(), machine: or_empty(machine.as_ref()) }
}

fn parse_slot(pb::Slot { unit, machine }: pb::Slot) -> Result<InstanceId, Malformed> {
    Ok(InstanceId { unit: parse(&unit)?, machine: parse_any(&machine)? })
}

fn parse_slots(slots: Vec<pb::Slot>) -> Result<BTreeSet<InstanceId>, Malformed> {
    slots.into_iter().map(parse_slot).collect()
}

impl From<&Rollout> for pb::Rollout {
    fn from(rollout: &Rollout) -> Self {
        let flights =
            rollout.in_flight.iter().map(|(at, InFlight { phase: leg, zone, was_up, seen })| {
                let (machine, starts) = seen.clone().unzip();
                rollout::Flight {
                    slot: Some(slot(at)),
                    leg: number(&LEGS, *leg),
                    zone: zone.clone(),
                    was_up: *was_up,
                    seen_on: or_empty(machine),
                    starts: starts.unwrap_or_default(),
                }
            });
        let tallies = rollout.progress.iter().cloned();
        Self {
            revision: rollout.revision.0,
            purpose: number(&PURPOSES, rollout.purpose),
            back_to: rollout.back_to.map(|id| id.0),
            token: rollout.nonce.0,
            created: rollout.created,
            state: number(&STATES, rollout.state),
            back: rollout.back,
            attempt: rollout.attempt,
            finished: rollout.finished,
            gates: rollout
                .gates
                .iter()
                .map(|(group, gate)| (*group, number(&GATES, *gate)))
                .collect(),
            flights: flights.collect(),
            were_down: rollout.were_down.iter().map(slot).collect(),
            tallies: tallies
                .map(|ZoneProgress { group, zone, done, in_flight, total }| rollout::Tally {
                    group,
                    zone,
                    done,
                    in_flight,
                    total,
                })
                .collect(),
            obstacle: rollout.obstacle.clone(),
            problems: rollout.problems.clone(),
            warnings: rollout.warnings.clone(),
        }
    }
}

impl TryFrom<pb::Rollout> for Rollout {
    type Error = Malformed;

    fn try_from(rollout: pb::Rollout) -> Result<Self, Malformed> {
        let flights = rollout.flights.into_iter().map(
            |rollout::Flight { slot, leg, zone, was_up, seen_on, starts }| {
                let seen = parse_any(&seen_on)?.map(|machine| (machine, starts));
                Ok((
                    parse_slot(slot.unwrap_or_default())?,
                    InFlight { phase: meaning(&LEGS, leg)?, zone, was_up, seen },
                ))
            },
        );
        let gates =
            rollout.gates.into_iter().map(|(group, gate)| Ok((group, meaning(&GATES, gate)?)));
        let tallies = rollout.tallies.into_iter();
        Ok(Self {
            revision: RevisionId(rollout.revision),
            purpose: meaning(&PURPOSES, rollout.purpose)?,
            back_to: rollout.back_to.map(RevisionId),
            nonce: Nonce(rollout.token),
            created: rollout.created,
            state: meaning(&STATES, rollout.state)?,
            back: rollout.back,
            attempt: rollout.attempt,
            finished: rollout.finished,
            gates: gates.collect::<Result<_, Malformed>>()?,
            in_flight: flights.collect::<Result<_, Malformed>>()?,
            were_down: parse_slots(rollout.were_down)?,
            progress: tallies
                .map(|rollout::Tally { group, zone, done, in_flight, total }| ZoneProgress {
                    group,
                    zone,
                    done,
                    in_flight,
                    total,
                })
                .collect(),
            obstacle: rollout.obstacle,
            problems: rollout.problems,
            warnings: rollout.warnings,
        })
    }
}

impl From<&Stack> for pb::Stack {
    fn from(stack: &Stack) -> Self {
        Self {
            parent: or_empty(stack.parent.as_ref()),
            current: stack.current.map(|id| id.0),
            previous: stack.previous.map(|id| id.0),
            releases: Some(pb::stack::Releases {
                revisions: stack.releases.0.iter().map(|id| id.0).collect(),
            }),
            vars: vars_as_json(&stack.vars),
            inherited: vars_as_json(&stack.inherited),
            tried: vars_as_json(&stack.tried),
            trouble: stack.trouble.clone(),
            unverified: stack.unverified.iter().map(slot).collect(),
            removed: stack.removed.iter().map(ToString::to_string).collect(),
            rollout: Some((&stack.rollout).into()),
            history: stack.history.iter().map(Into::into).collect(),
        }
    }
}

impl TryFrom<pb::Stack> for Stack {
    type Error = Malformed;

    fn try_from(stack: pb::Stack) -> Result<Self, Malformed> {
        let mut read = Self {
            parent: parse_any(&stack.parent)?,
            current: stack.current.map(RevisionId),
            previous: stack.previous.map(RevisionId),
            releases: Releases::default(),
            vars: parse_vars(stack.vars)?,
            inherited: parse_vars(stack.inherited)?,
            tried: parse_vars(stack.tried)?,
            trouble: stack.trouble,
            unverified: parse_slots(stack.unverified)?,
            removed: stack.removed.iter().map(|name| parse(name)).collect::<Result<_, _>>()?,
            rollout: stack.rollout.unwrap_or_default().try_into()?,
            history: stack.history.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?,
        };
        read.releases = match stack.releases {
            Some(stored) => Releases(stored.revisions.into_iter().map(RevisionId).collect()),
            None => Releases::of_history(read.previous, read.current, read.rollouts()),
        };
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_and_enum_value_survives_its_message() {
        let slot = |n: usize| InstanceId {
            unit: format!("a@{n}.service").parse().unwrap(),
            machine: (n > 0).then(|| "m1".parse().unwrap()),
        };
        let flights = LEGS.iter().enumerate().map(|(n, &(leg, _))| {
            let seen = slot(n).machine.map(|machine| (machine, vec![1, 2]));
            (slot(n), InFlight { phase: leg, zone: "az=a".into(), was_up: true, seen })
        });
        let rollouts = PURPOSES.into_iter().zip(STATES).map(|((purpose, _), (state, _))| Rollout {
            state,
            back: true,
            back_to: Some(RevisionId(1)),
            attempt: 2,
            finished: 3,
            gates: (0..).zip(GATES.map(|(gate, _)| gate)).collect(),
            in_flight: flights.clone().collect(),
            were_down: [slot(1)].into(),
            progress: vec![ZoneProgress {
                group: "g".into(),
                zone: "az=a".into(),
                done: 1,
                in_flight: 2,
                total: 3,
            }],
            obstacle: Some("this".into()),
            problems: vec!["that".into()],
            warnings: vec!["the other".into()],
            ..Rollout::new(RevisionId(4), purpose, Nonce(5), 6)
        });
        let [vars, inherited, tried] = [r#""1""#, "1.1e-25", r#"{"a":[true]}"#]
            .map(|json| [("v".into(), json.parse().unwrap())].into());
        let history: Vec<_> = rollouts.collect();
        let stack = Stack {
            parent: "p".parse().ok(),
            current: Some(RevisionId(2)),
            previous: Some(RevisionId(1)),
            releases: Releases(vec![RevisionId(2)]),
            vars,
            inherited,
            tried,
            trouble: Some("why".into()),
            unverified: [slot(0)].into(),
            removed: [slot(2).unit].into(),
            rollout: history[0].clone(),
            history,
        };
        assert_eq!(pb::Stack::from(&stack).try_into(), Ok(stack));
        assert!(Stack::try_from(pb::Stack::default()).is_err());
    }
}
