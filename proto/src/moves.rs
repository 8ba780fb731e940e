//! The messages of moves.proto to model values and back, for the API, its clients and the registry.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use fleet_model::{Destination, Nonce, Operation, Outcome, Pace, Request, Stage, Step, Verdict};

use crate::v1::request::{Drain, Kind, Move, Rebalance, r#move};
use crate::{Malformed, meaning, number, parse, v1 as pb};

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
const VERDICTS: [(Option<Verdict>, pb::operation::Verdict); 4] = [
    (None, pb::operation::Verdict::Unspecified),
    (Some(Verdict::Done), pb::operation::Verdict::Done),
    (Some(Verdict::Failed), pb::operation::Verdict::Failed),
    (Some(Verdict::Cancelled), pb::operation::Verdict::Cancelled),
];

fn texts(values: &BTreeSet<impl Display>) -> Vec<String> {
    values.iter().map(ToString::to_string).collect()
}

fn parse_all<T: Ord + FromStr<Err: Display>>(texts: &[String]) -> Result<BTreeSet<T>, Malformed> {
    texts.iter().map(|text| parse(text)).collect()
}

impl From<&Request> for pb::Request {
    fn from(request: &Request) -> Self {
        let kind = match request {
            Request::Drain { machines, force } => {
                Kind::Drain(Drain { machines: texts(machines), force: *force })
            }
            Request::Move { units, to, exclude, leave_data } => {
                let to = match to.clone() {
                    Destination::Elsewhere => None,
                    Destination::Machine(id) => Some(r#move::To::Machine(id.to_string())),
                    Destination::Metadata { key, value } => {
                        Some(r#move::To::Metadata(r#move::Metadata { key, value }))
                    }
                };
                Kind::Move(Move {
                    units: texts(units),
                    to,
                    exclude: texts(exclude),
                    leave_data: *leave_data,
                })
            }
            &Request::Rebalance { max_moves, fenced } => {
                Kind::Rebalance(Rebalance { max_moves, fenced })
            }
        };
        Self { kind: Some(kind) }
    }
}

impl TryFrom<pb::Request> for Request {
    type Error = Malformed;

    fn try_from(request: pb::Request) -> Result<Self, Malformed> {
        Ok(
            match request.kind.ok_or_else(|| Malformed("the kind of request is unknown".into()))? {
                Kind::Drain(Drain { machines, force }) => {
                    Self::Drain { machines: parse_all(&machines)?, force }
                }
                Kind::Move(Move { units, to, exclude, leave_data }) => {
                    let to = match to {
                        None => Destination::Elsewhere,
                        Some(r#move::To::Machine(id)) => Destination::Machine(parse(&id)?),
                        Some(r#move::To::Metadata(r#move::Metadata { key, value })) => {
                            Destination::Metadata { key, value }
                        }
                    };
                    Self::Move {
                        units: parse_all(&units)?,
                        to,
                        exclude: parse_all(&exclude)?,
                        leave_data,
                    }
                }
                Kind::Rebalance(Rebalance { max_moves, fenced }) => {
                    Self::Rebalance { max_moves, fenced }
                }
            },
        )
    }
}

impl From<Pace> for pb::Pace {
    fn from(Pace { max_in_flight, ready_timeout }: Pace) -> Self {
        let ready_timeout_ms = ready_timeout.as_millis().try_into().unwrap_or(u64::MAX);
        Self { max_in_flight: max_in_flight.get(), ready_timeout_ms }
    }
}

impl From<pb::Pace> for Pace {
    fn from(pace: pb::Pace) -> Self {
        let usual = Self::default();
        let given =
            Some(Duration::from_millis(pace.ready_timeout_ms)).filter(|time| !time.is_zero());
        Self {
            max_in_flight: NonZeroU32::new(pace.max_in_flight).unwrap_or(usual.max_in_flight),
            ready_timeout: given.unwrap_or(usual.ready_timeout),
        }
    }
}

impl From<&Operation> for pb::Operation {
    fn from(
        Operation { request, pace, nonce, created, planned, cancelled, outcome }: &Operation,
    ) -> Self {
        Self {
            request: Some(request.into()),
            pace: Some((*pace).into()),
            token: nonce.0,
            created: *created,
            planned: *planned,
            cancelled: *cancelled,
            verdict: number(&VERDICTS, outcome.as_ref().map(|outcome| outcome.verdict)),
            problems: outcome.iter().flat_map(|outcome| outcome.problems.clone()).collect(),
        }
    }
}

impl TryFrom<pb::Operation> for Operation {
    type Error = Malformed;

    fn try_from(operation: pb::Operation) -> Result<Self, Malformed> {
        let pb::Operation { request, pace, token, created, planned, cancelled, verdict, problems } =
            operation;
        let (request, pace) =
            (request.unwrap_or_default().try_into()?, pace.unwrap_or_default().into());
        let outcome = meaning(&VERDICTS, verdict)?.map(|verdict| Outcome { verdict, problems });
        Ok(Self { request, pace, nonce: Nonce(token), created, planned, cancelled, outcome })
    }
}

impl From<&Step> for pb::Step {
    fn from(Step { units, from, to, stage, detail, broken, cut_short }: &Step) -> Self {
        let finishing = *stage == Stage::Finishing;
        Self {
            units: texts(units),
            from: from.to_string(),
            to: to.as_ref().map(ToString::to_string).unwrap_or_default(),
            stage: number(&STAGES, if finishing { Stage::Stopping } else { *stage }),
            finishing,
            cut_short: texts(cut_short),
            detail: detail.clone(),
            broken: texts(broken),
        }
    }
}

impl TryFrom<pb::Step> for Step {
    type Error = Malformed;

    fn try_from(
        pb::Step { units, from, to, stage, detail, broken, finishing, cut_short }: pb::Step,
    ) -> Result<Self, Malformed> {
        Ok(Self {
            units: parse_all(&units)?,
            from: parse(&from)?,
            to: (!to.is_empty()).then(|| parse(&to)).transpose()?,
            stage: if finishing { Stage::Finishing } else { meaning(&STAGES, stage)? },
            cut_short: parse_all(&cut_short)?,
            detail,
            broken: parse_all(&broken)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one<T: Ord + FromStr<Err: Display>>(text: &str) -> BTreeSet<T> {
        parse_all(&[text.into()]).unwrap()
    }

    #[test]
    fn every_kind_of_request_and_stage_reads_back() {
        let machine = || parse("m1").unwrap();
        let to = [
            Destination::Elsewhere,
            Destination::Machine(machine()),
            Destination::Metadata { key: "az".into(), value: "b".into() },
        ];
        let moves = to.map(|to| Request::Move {
            units: one("a.service"),
            to,
            exclude: one("m2"),
            leave_data: true,
        });
        let others = [
            Request::Drain { machines: one("m1"), force: true },
            Request::Rebalance { max_moves: Some(0), fenced: true },
        ];
        for (request, (verdict, _)) in moves.into_iter().chain(others).zip(VERDICTS.iter().cycle())
        {
            let outcome = verdict.map(|verdict| Outcome { verdict, problems: vec!["why".into()] });
            let operation = Operation {
                request,
                pace: Pace::default(),
                nonce: Nonce(7),
                created: 1,
                planned: 2,
                cancelled: true,
                outcome,
            };
            assert_eq!(pb::Operation::from(&operation).try_into(), Ok(operation));
        }
        for stage in STAGES.map(|(stage, _)| stage).into_iter().chain([Stage::Finishing]) {
            let step = Step {
                broken: one("a.service"),
                cut_short: one("b.service"),
                ..Step::queued(one("a.service"), machine(), Some(machine())).at(stage, "why")
            };
            assert_eq!(pb::Step::from(&step).try_into(), Ok(step));
        }
        assert!(
            Operation::try_from(pb::Operation::default()).is_err()
                && Step::try_from(pb::Step::default()).is_err()
        );
    }
}
