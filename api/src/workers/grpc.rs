//! The gRPC face for workers. Each method finds out who is calling, and calls the [`Service`].

use std::time::Instant;

use fleet_proto::workers::workers_server::Workers;
use fleet_proto::{v1, workers as pb};
use fleet_registry::{Renewer, ReportWriter};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};

use super::identify::calling_host;
use super::reports::write_worker_reports;
use crate::service::Service;

type RpcResult<T> = Result<Response<T>, Status>;

/// How many requests etcd is given at once from each of the two queues.
const REQUESTS_AT_ONCE: usize = 16;
/// A renewal costs etcd little, but waits there for the writes that are under way.
const RENEWALS_AT_ONCE: usize = 256;
/// A registration takes several requests, and its session begins to run out halfway through them. If
/// thousands took turns at each request, the sessions would end before their first heartbeats.
const REGISTRATIONS_AT_ONCE: usize = REQUESTS_AT_ONCE;

/// Workers' calls queue here and not in etcd. There they would time out and be repeated, and a burst
/// from many workers would keep etcd from ever catching up.
pub(crate) struct WorkersApi {
    /// For registrations and locks, which must not wait behind the rest.
    urgent: Service,
    /// For assignments and reports.
    bulk: Service,
    registrations: Semaphore,
    renewer: Renewer,
    report_writer: ReportWriter,
}

impl WorkersApi {
    pub fn new(service: &Service) -> Self {
        let registry = &service.registry;
        let with_own_queue =
            || Service { registry: registry.limited_to(REQUESTS_AT_ONCE), ..service.clone() };
        let renewer = Renewer::start(registry.limited_to(RENEWALS_AT_ONCE));
        let bulk = with_own_queue();
        let report_writer = ReportWriter::start(bulk.registry.clone());
        let registrations = Semaphore::new(REGISTRATIONS_AT_ONCE);
        Self { urgent: with_own_queue(), bulk, registrations, renewer, report_writer }
    }
}

#[tonic::async_trait]
impl Workers for WorkersApi {
    type WatchAssignmentsStream = BoxStream<'static, Result<pb::WatchAssignmentsResponse, Status>>;

    type WatchEndpointsStream = BoxStream<'static, Result<pb::EndpointUpdate, Status>>;

    async fn probe(&self, _: Request<pb::Empty>) -> RpcResult<pb::ProbeResponse> {
        let host = self.urgent.calling_worker().await?;
        Ok(Response::new(self.urgent.probe(&host.machine).await?))
    }

    async fn register(&self, request: Request<pb::RegisterRequest>) -> RpcResult<pb::Session> {
        let host = self.urgent.calling_worker().await?;
        // The semaphore is never closed, so this always holds a permit.
        let _turn = self.registrations.acquire().await;
        Ok(Response::new(self.urgent.register_worker(&host, request.into_inner()).await?))
    }

    async fn heartbeat(&self, request: Request<pb::Session>) -> RpcResult<pb::HeartbeatResponse> {
        let host = self.urgent.calling_worker().await?;
        Ok(Response::new(
            self.urgent.renew_worker(&self.renewer, &host.machine, request.into_inner()).await?,
        ))
    }

    async fn confirm_heartbeat(
        &self,
        request: Request<pb::ConfirmHeartbeatRequest>,
    ) -> RpcResult<pb::ConfirmHeartbeatResponse> {
        let received = Instant::now();
        let host = self.urgent.calling_worker().await?;
        let request = request.into_inner();
        Ok(Response::new(
            self.urgent.confirm_worker_heartbeat(&host.machine, request, received).await?,
        ))
    }

    async fn update_presence(
        &self,
        request: Request<pb::UpdatePresenceRequest>,
    ) -> RpcResult<pb::Empty> {
        let host = self.urgent.calling_worker().await?;
        self.urgent.update_worker_presence(&host.machine, request.into_inner()).await?;
        Ok(Response::new(pb::Empty {}))
    }

    async fn leave(&self, request: Request<pb::Session>) -> RpcResult<pb::Empty> {
        let host = self.urgent.calling_worker().await?;
        self.urgent.let_worker_leave(&host.machine, request.into_inner()).await?;
        Ok(Response::new(pb::Empty {}))
    }

    async fn watch_assignments(
        &self,
        request: Request<pb::WatchAssignmentsRequest>,
    ) -> RpcResult<Self::WatchAssignmentsStream> {
        let host = self.bulk.calling_worker().await?;
        let news = self.bulk.watch_worker_assignments(host, request.into_inner()).await?;
        let responses = news.map_ok(|news| pb::WatchAssignmentsResponse { news: Some(news) });
        Ok(Response::new(responses.map_err(Status::from).boxed()))
    }

    async fn watch_endpoints(
        &self,
        request: Request<pb::WatchEndpointsRequest>,
    ) -> RpcResult<Self::WatchEndpointsStream> {
        let host = self.bulk.calling_worker().await?;
        let updates = self.bulk.watch_worker_endpoints(host, request.into_inner()).await?;
        Ok(Response::new(updates.map_err(Status::from).boxed()))
    }

    async fn read_reports(
        &self,
        request: Request<pb::Session>,
    ) -> RpcResult<pb::ReadReportsResponse> {
        let host = self.bulk.calling_worker().await?;
        Ok(Response::new(self.bulk.read_worker_reports(&host.machine, request.into_inner()).await?))
    }

    async fn write_reports(
        &self,
        request: Request<pb::WriteReportsRequest>,
    ) -> RpcResult<pb::WriteReportsResponse> {
        let host = self.bulk.calling_worker().await?;
        Ok(Response::new(
            write_worker_reports(&self.report_writer, host.machine, request.into_inner()).await?,
        ))
    }

    async fn claim_locks(
        &self,
        request: Request<pb::ClaimLocksRequest>,
    ) -> RpcResult<pb::ClaimLocksResponse> {
        let host = self.urgent.calling_worker().await?;
        Ok(Response::new(
            self.urgent.claim_worker_locks(&host.machine, request.into_inner()).await?,
        ))
    }

    async fn release_locks(
        &self,
        request: Request<pb::ReleaseLocksRequest>,
    ) -> RpcResult<pb::Empty> {
        let host = self.urgent.calling_worker().await?;
        self.urgent.release_worker_locks(&host.machine, request.into_inner()).await?;
        Ok(Response::new(pb::Empty {}))
    }

    async fn report_rotation(
        &self,
        request: Request<v1::RotationProgress>,
    ) -> RpcResult<pb::Empty> {
        let host = self.bulk.calling_worker().await?;
        self.bulk.report_rotation(&host.machine, request.into_inner()).await?;
        Ok(Response::new(pb::Empty {}))
    }

    async fn fetch_authority_key(
        &self,
        request: Request<pb::FetchAuthorityKeyRequest>,
    ) -> RpcResult<pb::FetchAuthorityKeyResponse> {
        let host = calling_host()?;
        Ok(Response::new(self.urgent.hand_over_authority_key(&host, request.into_inner()).await?))
    }

    async fn fetch_inputs(
        &self,
        request: Request<pb::FetchInputsRequest>,
    ) -> RpcResult<pb::FetchInputsResponse> {
        let host = self.bulk.calling_worker().await?;
        Ok(Response::new(self.bulk.fetch_worker_inputs(&host.machine, request.into_inner()).await?))
    }

    async fn pin_image(
        &self,
        request: Request<pb::PinImageRequest>,
    ) -> RpcResult<pb::PinImageResponse> {
        let host = self.bulk.calling_worker().await?;
        Ok(Response::new(self.bulk.pin_worker_image(&host.machine, request.into_inner()).await?))
    }

    async fn exchange_secret_keys(
        &self,
        request: Request<v1::SecretKeys>,
    ) -> RpcResult<v1::SecretKeys> {
        self.urgent.check_is_control_host(&calling_host()?).await?;
        Ok(Response::new(self.urgent.exchange_secret_keys(request.get_ref())?))
    }

    async fn await_lock_change(
        &self,
        request: Request<pb::AwaitLockChangeRequest>,
    ) -> RpcResult<pb::Empty> {
        let host = self.bulk.calling_worker().await?;
        self.bulk.await_worker_lock_change(&host.machine, request.into_inner()).await?;
        Ok(Response::new(pb::Empty {}))
    }
}
