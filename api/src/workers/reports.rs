//! Reads and writes a worker's reports. Their keys have its machine in them, so it can touch no
//! other's, and a write counts only while the session is the machine's own.

use fleet_link::{ReportChanges, SessionId};
use fleet_model::MachineId;
use fleet_proto::{reports, workers as pb};
use fleet_registry::{ReportWrite, ReportWriter};

use crate::error::ApiError;
use crate::service::Service;

impl Service {
    pub(super) async fn read_worker_reports(
        &self,
        machine: &MachineId,
        session: pb::Session,
    ) -> Result<pb::ReadReportsResponse, ApiError> {
        let stored = self.registry.reports_of(machine, SessionId(session.id)).await?;
        let reports =
            stored.reports.iter().map(|(subject, it)| reports::encode(subject, it.as_ref()));
        Ok(pb::ReadReportsResponse { reports: reports.collect(), revision: stored.revision })
    }
}

pub(super) async fn write_worker_reports(
    writer: &ReportWriter,
    machine: MachineId,
    request: pb::WriteReportsRequest,
) -> Result<pb::WriteReportsResponse, ApiError> {
    let session = SessionId(request.session.unwrap_or_default().id);
    let mut changes = ReportChanges::new();
    for report in request.reports {
        changes.insert(reports::decode_subject(&report)?, reports::decode_value(report)?);
    }
    let write = ReportWrite { machine, session, changes, revision: request.revision };
    Ok(pb::WriteReportsResponse { revision: writer.write(write).await? })
}
