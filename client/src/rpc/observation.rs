//! Observing the cluster.

use fleet_proto::v1 as pb;
use futures_util::Stream;
use tonic::Streaming;

use super::Result;
use crate::client::Client;

impl Client {
    /// Pages of events, oldest first.
    pub async fn events(
        &self,
        request: pb::EventsRequest,
    ) -> Result<Streaming<pb::EventsResponse>> {
        self.call(self.stub().events(request)).await
    }

    /// The findings of the cluster's health checks.
    pub async fn diagnose(&self) -> Result<Vec<pb::Finding>> {
        Ok(self.call(self.stub().diagnose(pb::DiagnoseRequest {})).await?.findings)
    }

    /// The merged journals of units. The first message has the past entries.
    pub async fn logs(&self, request: pb::LogsRequest) -> Result<Streaming<pb::LogsResponse>> {
        self.call(self.stub().logs(request)).await
    }

    /// What units and machines use. fleetd waits for the slowest machine, up to a limit.
    pub async fn usage(&self, request: pb::UsageRequest) -> Result<pb::UsageResponse> {
        self.call_within(self.request_timeout * 2, self.stub().usage(request)).await
    }

    /// Runs a command in a unit, and gives its output and then its exit code.
    pub async fn exec(
        &self,
        input: impl Stream<Item = pb::ExecInput> + Send + 'static,
    ) -> Result<Streaming<pb::InspectOutput>> {
        self.call(self.stub().exec(input)).await
    }
}
