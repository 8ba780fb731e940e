//! The service `Hosts`. A control host calls the same methods directly for its own machine.

use std::sync::Arc;

use fleet_proto::v1 as pb;
use fleet_proto::v1::hosts_server::Hosts;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};

use super::{exec, journal, metrics, usage};
use crate::convert::split_exec_input;
use crate::daemon::Daemon;
use crate::error::ApiError;
use crate::service::Service;

type RpcResult<T> = Result<Response<T>, Status>;
type ResponseStream<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
pub(crate) struct HostsApi(pub Service);

impl HostsApi {
    fn daemon(&self) -> Result<Arc<Daemon>, ApiError> {
        let no_daemon = || ApiError::FailedPrecondition("no daemon runs here".into());
        self.0.daemon.clone().ok_or_else(no_daemon)
    }

    pub async fn run_command(
        &self,
        start: pb::exec_input::Start,
        input: BoxStream<'static, pb::ExecInput>,
    ) -> RpcResult<ResponseStream<pb::InspectOutput>> {
        Ok(Response::new(exec::run(self.daemon()?, start, input).await?.map(Ok).boxed()))
    }
}

#[tonic::async_trait]
impl Hosts for HostsApi {
    type ReadJournalStream = ResponseStream<pb::JournalBatch>;
    type FollowJournalStream = ResponseStream<pb::JournalBatch>;
    type EnterStream = ResponseStream<pb::InspectOutput>;

    /// The call is accepted before the search begins, so that the caller can tell a long search from
    /// a machine that does not answer.
    async fn read_journal(
        &self,
        request: Request<pb::JournalRequest>,
    ) -> RpcResult<Self::ReadJournalStream> {
        let daemon = self.daemon()?;
        let batch = async move { Ok(journal::read(&daemon, request.into_inner()).await?) };
        Ok(Response::new(stream::once(batch).boxed()))
    }

    async fn follow_journal(
        &self,
        request: Request<pb::JournalRequest>,
    ) -> RpcResult<Self::FollowJournalStream> {
        let batches = journal::follow(&*self.daemon()?, request.into_inner())?;
        Ok(Response::new(batches.err_into().boxed()))
    }

    async fn measure(&self, _: Request<pb::MeasureRequest>) -> RpcResult<pb::UsageResponse> {
        Ok(Response::new(usage::measure(&*self.daemon()?).await?))
    }

    async fn scrape(&self, _: Request<pb::ScrapeRequest>) -> RpcResult<pb::ScrapeResponse> {
        Ok(Response::new(pb::ScrapeResponse { text: metrics::scrape(&self.0).await? }))
    }

    async fn enter(
        &self,
        request: Request<Streaming<pb::ExecInput>>,
    ) -> RpcResult<Self::EnterStream> {
        let (start, input) = split_exec_input(request.into_inner()).await?;
        self.run_command(start, input).await
    }
}
