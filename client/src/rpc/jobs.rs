//! Jobs and their runs.

use fleet_model::UnitName;
use fleet_proto::{MAX_REQUEST_BYTES, v1 as pb};
use prost::Message;
use tonic::Streaming;

use super::Result;
use crate::client::Client;
use crate::error::Error;

impl Client {
    /// Makes a run due, and returns the name of its job.
    pub async fn start_run(&self, request: pb::StartRunRequest) -> Result<UnitName> {
        if request.encoded_len() > MAX_REQUEST_BYTES {
            return Err(Error::RequestTooLarge);
        }
        Ok(self.call(self.stub().start_run(request)).await?.name.parse()?)
    }

    /// Cancels the job's run, or only one that was started under `request`. Returns its number.
    pub async fn cancel_run(&self, request: pb::CancelRunRequest) -> Result<Option<u64>> {
        Ok(self.call(self.stub().cancel_run(request)).await?.number)
    }

    /// The runs of all jobs, or of those that the name stands for.
    pub async fn list_runs(&self, name: Option<&UnitName>) -> Result<pb::ListRunsResponse> {
        let request = pb::ListRunsRequest { name: fleet_proto::format_optional(name) };
        self.call(self.stub().list_runs(request)).await
    }

    /// One job's runs, and again after each change.
    pub async fn follow_runs(&self, job: &UnitName) -> Result<Streaming<pb::ListRunsResponse>> {
        self.call(self.stub().follow_runs(pb::ListRunsRequest { name: job.to_string() })).await
    }

    /// The stored jobs.
    pub async fn list_jobs(&self) -> Result<pb::ListJobsResponse> {
        self.call(self.stub().list_jobs(pb::ListJobsRequest {})).await
    }

    /// Marks units for rollouts to skip, or removes the mark.
    pub async fn set_ignored(&self, units: &[UnitName], ignored: bool) -> Result<()> {
        let units = units.iter().map(UnitName::to_string).collect();
        self.call(self.stub().set_ignored(pb::SetIgnoredRequest { units, ignored })).await?;
        Ok(())
    }
}
