//! Converts a machine's reports, for the calls between a worker and a control host.

use fleet_link::{Report, ReportSubject};
use fleet_model::OperationId;

use crate::codec::{decode_condition, decode_status, encode_condition, encode_status};
use crate::fields::{Malformed, parse};
use crate::records::Vacancy;
use crate::workers as pb;
use crate::workers::report::Subject;

pub fn encode(subject: &ReportSubject, report: Option<&Report>) -> pb::Report {
    let mut status = None;
    let mut vacancy = None;
    let mut condition = None;
    match report {
        Some(Report::Status(value)) => status = Some(encode_status(value)),
        Some(Report::VacatedFor(drain)) => vacancy = Some(Vacancy { drained_by: drain.0 }),
        Some(Report::Condition(value)) => condition = Some(encode_condition(value)),
        None => {}
    }
    let subject = match subject {
        ReportSubject::Unit(name) => {
            Subject::Unit(pb::report::Unit { name: name.to_string(), status })
        }
        ReportSubject::Vacancy => Subject::Vacancy(pb::report::Vacancy { value: vacancy }),
        ReportSubject::Condition => Subject::Condition(pb::report::Condition { value: condition }),
    };
    pb::Report { subject: Some(subject) }
}

pub fn decode_subject(message: &pb::Report) -> Result<ReportSubject, Malformed> {
    match &message.subject {
        Some(Subject::Unit(unit)) => Ok(ReportSubject::Unit(parse(&unit.name)?)),
        Some(Subject::Vacancy(_)) => Ok(ReportSubject::Vacancy),
        Some(Subject::Condition(_)) => Ok(ReportSubject::Condition),
        None => Err(Malformed::new("a report has no known subject")),
    }
}

pub fn decode_value(message: pb::Report) -> Result<Option<Report>, Malformed> {
    let value = match message.subject {
        Some(Subject::Unit(unit)) => unit.status.map(|it| decode_status(it).map(Report::Status)),
        Some(Subject::Vacancy(vacancy)) => {
            vacancy.value.map(|it| Ok(Report::VacatedFor(OperationId(it.drained_by))))
        }
        Some(Subject::Condition(condition)) => {
            condition.value.map(|it| decode_condition(it).map(Report::Condition))
        }
        None => None,
    };
    value.transpose().map_err(Malformed::new)
}

#[cfg(test)]
mod tests {
    use fleet_model::{MachineCondition, Nonce, Phase, UnitStatus};

    use super::*;

    #[test]
    fn every_report_and_its_deletion_come_back_as_they_were() {
        let status = UnitStatus::new(Nonce(7), Phase::Preparing, "why");
        for (subject, report) in [
            (ReportSubject::Unit("a.service".parse().unwrap()), Report::Status(status)),
            (ReportSubject::Vacancy, Report::VacatedFor(OperationId(3))),
            (ReportSubject::Condition, Report::Condition(MachineCondition::DiskFull)),
        ] {
            for value in [Some(report), None] {
                let message = encode(&subject, value.as_ref());
                assert_eq!(decode_subject(&message).unwrap(), subject);
                assert_eq!(decode_value(message).unwrap(), value);
            }
        }
    }
}
