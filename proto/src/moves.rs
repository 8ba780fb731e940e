//! Converts operations and their steps, for the API, its clients and the registry.

use std::num::NonZeroU32;
use std::time::Duration;

use fleet_model::{
    Destination, MoveOrder, Nonce, Operation, Outcome, Pace, Request, Stage, Step, Verdict,
};

use crate::fields::{
    Malformed, format_optional, format_set, meaning, number, parse, parse_optional, parse_set,
};
use crate::v1 as pb;
use crate::v1::request::r#move::{Metadata, To};
use crate::v1::request::{Drain, Kind, Move, Rebalance};

/// Clients of the first release know only these stages. So `Finishing` is encoded as `Stopping` with a
/// flag, and `Preparing` as `Starting` with a flag.
const STAGES: [(Stage, pb::step::Stage); 8] = [
    (Stage::Queued, pb::step::Stage::Queued),
    (Stage::Starting, pb::step::Stage::Starting),
    (Stage::Stopping, pb::step::Stage::Stopping),
    (Stage::Undoing, pb::step::Stage::Undoing),
    (Stage::Moved, pb::step::Stage::Moved),
    (Stage::Stopped, pb::step::Stage::Stopped),
    (Stage::Failed, pb::step::Stage::Failed),
    (Stage::Skipped, pb::step::Stage::Skipped),
];

/// An operation that has not ended has no verdict.
const VERDICTS: [(Option<Verdict>, pb::operation::Verdict); 4] = [
    (None, pb::operation::Verdict::Unspecified),
    (Some(Verdict::Done), pb::operation::Verdict::Done),
    (Some(Verdict::Failed), pb::operation::Verdict::Failed),
    (Some(Verdict::Cancelled), pb::operation::Verdict::Cancelled),
];

fn encode_destination(destination: &Destination) -> Option<To> {
    match destination.clone() {
        Destination::Elsewhere => None,
        Destination::Machine(id) => Some(To::Machine(id.to_string())),
        Destination::Metadata { key, value } => Some(To::Metadata(Metadata { key, value })),
    }
}

fn decode_destination(to: Option<To>) -> Result<Destination, Malformed> {
    Ok(match to {
        None => Destination::Elsewhere,
        Some(To::Machine(id)) => Destination::Machine(parse(&id)?),
        Some(To::Metadata(Metadata { key, value })) => Destination::Metadata { key, value },
    })
}

impl From<&Request> for pb::Request {
    fn from(request: &Request) -> Self {
        let kind = match request {
            Request::Drain { machines, force } => {
                Kind::Drain(Drain { machines: format_set(machines), force: *force })
            }
            Request::Move { units, to, exclude, leave_data } => Kind::Move(Move {
                units: format_set(units),
                to: encode_destination(to),
                exclude: format_set(exclude),
                leave_data: *leave_data,
            }),
            Request::Rebalance { max_moves, fenced, cpu_weight } => {
                let cpu_weight = cpu_weight.map_or(0, NonZeroU32::get);
                Kind::Rebalance(Rebalance { max_moves: *max_moves, fenced: *fenced, cpu_weight })
            }
        };
        Self { kind: Some(kind) }
    }
}

impl TryFrom<pb::Request> for Request {
    type Error = Malformed;

    fn try_from(request: pb::Request) -> Result<Self, Malformed> {
        let kind = request.kind.ok_or_else(|| Malformed::new("the kind of request is unknown"))?;
        Ok(match kind {
            Kind::Drain(Drain { machines, force }) => {
                Self::Drain { machines: parse_set(&machines)?, force }
            }
            Kind::Move(Move { units, to, exclude, leave_data }) => Self::Move {
                to: decode_destination(to)?,
                units: parse_set(&units)?,
                exclude: parse_set(&exclude)?,
                leave_data,
            },
            Kind::Rebalance(Rebalance { max_moves, fenced, cpu_weight }) => {
                Self::Rebalance { max_moves, fenced, cpu_weight: NonZeroU32::new(cpu_weight) }
            }
        })
    }
}

impl From<Pace> for pb::Pace {
    fn from(pace: Pace) -> Self {
        Self {
            max_in_flight: pace.max_in_flight.get(),
            ready_timeout_ms: pace.ready_timeout.as_millis().try_into().unwrap_or(u64::MAX),
        }
    }
}

impl From<pb::Pace> for Pace {
    fn from(pace: pb::Pace) -> Self {
        let default = Self::default();
        let max_in_flight = NonZeroU32::new(pace.max_in_flight).unwrap_or(default.max_in_flight);
        let ready_timeout = match pace.ready_timeout_ms {
            0 => default.ready_timeout,
            milliseconds => Duration::from_millis(milliseconds),
        };
        Self { max_in_flight, ready_timeout }
    }
}

impl From<&Operation> for pb::Operation {
    fn from(operation: &Operation) -> Self {
        let Operation { request, pace, nonce, created, planned, cancelled, outcome } = operation;
        let outcome = outcome.as_ref();
        Self {
            request: Some(request.into()),
            pace: Some((*pace).into()),
            token: nonce.0,
            created: *created,
            planned: *planned,
            cancelled: *cancelled,
            verdict: number(&VERDICTS, outcome.map(|outcome| outcome.verdict)),
            problems: outcome.map(|outcome| outcome.problems.clone()).unwrap_or_default(),
        }
    }
}

impl TryFrom<pb::Operation> for Operation {
    type Error = Malformed;

    fn try_from(operation: pb::Operation) -> Result<Self, Malformed> {
        let pb::Operation { request, pace, token, created, planned, cancelled, verdict, problems } =
            operation;
        Ok(Self {
            request: request.unwrap_or_default().try_into()?,
            pace: pace.unwrap_or_default().into(),
            nonce: Nonce(token),
            created,
            planned,
            cancelled,
            outcome: meaning(&VERDICTS, verdict)?.map(|verdict| Outcome { verdict, problems }),
        })
    }
}

impl From<&Step> for pb::Step {
    fn from(step: &Step) -> Self {
        let Step { units, from, to, stage, order, detail, broken, cut_short } = step;
        let plain_stage = match stage {
            Stage::Finishing => Stage::Stopping,
            Stage::Preparing => Stage::Starting,
            other => *other,
        };
        Self {
            units: format_set(units),
            from: from.to_string(),
            to: format_optional(to.as_ref()),
            stage: number(&STAGES, plain_stage),
            finishing: *stage == Stage::Finishing,
            preparing: *stage == Stage::Preparing,
            stops_first: *order == MoveOrder::StopFirst,
            cut_short: format_set(cut_short),
            detail: detail.clone(),
            broken: format_set(broken),
        }
    }
}

impl TryFrom<pb::Step> for Step {
    type Error = Malformed;

    fn try_from(step: pb::Step) -> Result<Self, Malformed> {
        let pb::Step {
            units,
            from,
            to,
            stage,
            detail,
            broken,
            finishing,
            preparing,
            cut_short,
            stops_first,
        } = step;
        let stage = if finishing {
            Stage::Finishing
        } else if preparing {
            Stage::Preparing
        } else {
            meaning(&STAGES, stage)?
        };
        Ok(Self {
            units: parse_set(&units)?,
            from: parse(&from)?,
            to: parse_optional(&to)?,
            stage,
            order: if stops_first { MoveOrder::StopFirst } else { MoveOrder::StartFirst },
            cut_short: parse_set(&cut_short)?,
            detail,
            broken: parse_set(&broken)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fmt::Display;
    use std::str::FromStr;

    use fleet_model::MachineId;

    use super::*;

    fn set_of<T: Ord + FromStr<Err: Display>>(text: &str) -> BTreeSet<T> {
        parse_set(&[text.into()]).unwrap()
    }

    fn machine() -> MachineId {
        parse("m1").unwrap()
    }

    fn move_to(to: Destination) -> Request {
        Request::Move { units: set_of("a.service"), to, exclude: set_of("m2"), leave_data: true }
    }

    #[test]
    fn every_kind_of_request_and_verdict_round_trips() {
        let requests = [
            move_to(Destination::Elsewhere),
            move_to(Destination::Machine(machine())),
            move_to(Destination::Metadata { key: "az".into(), value: "b".into() }),
            Request::Drain { machines: set_of("m1"), force: true },
            Request::Rebalance { max_moves: Some(0), fenced: true, cpu_weight: NonZeroU32::new(4) },
        ];
        for request in requests {
            for (verdict, _) in VERDICTS {
                let problems = vec!["why".into()];
                let operation = Operation {
                    request: request.clone(),
                    pace: Pace::default(),
                    nonce: Nonce(7),
                    created: 1,
                    planned: 2,
                    cancelled: true,
                    outcome: verdict.map(|verdict| Outcome { verdict, problems }),
                };
                assert_eq!(pb::Operation::from(&operation).try_into(), Ok(operation));
            }
        }
    }

    #[test]
    fn every_stage_round_trips() {
        let mut stages = STAGES.map(|(stage, _)| stage).to_vec();
        stages.extend([Stage::Finishing, Stage::Preparing]);
        for stage in stages {
            let queued = Step::queued(set_of("a.service"), machine(), Some(machine()));
            let step = Step {
                order: MoveOrder::StopFirst,
                broken: set_of("a.service"),
                cut_short: set_of("b.service"),
                ..queued.at(stage, "why")
            };
            assert_eq!(pb::Step::from(&step).try_into(), Ok(step));
        }
    }

    #[test]
    fn empty_messages_are_malformed() {
        assert!(Operation::try_from(pb::Operation::default()).is_err());
        assert!(Step::try_from(pb::Step::default()).is_err());
    }
}
