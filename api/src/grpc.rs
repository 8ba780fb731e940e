//! The gRPC face.

use fleet_model::{Event, OperationId};
use fleet_proto::PIECE_BYTES;
use fleet_proto::v1::fleet_server::Fleet;
use fleet_proto::v1::{self as pb};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use tonic::{Request, Response, Status, Streaming};

use crate::Service;
use crate::access::Caller;
use crate::error::ApiError;
use crate::execute::parse_commands;
use crate::recovery::MAX_BACKUP_BYTES;
use crate::service::parse_names;
use crate::settings::parse_change;

type Reply<T> = Result<Response<T>, Status>;
pub(crate) type Flow<T> = BoxStream<'static, Result<T, Status>>;

impl From<ApiError> for Status {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Invalid(message) => Self::invalid_argument(message),
            ApiError::Unknown(message) => Self::unauthenticated(message),
            ApiError::Denied(message) => Self::permission_denied(message),
            ApiError::NotFound(message) => Self::not_found(message),
            ApiError::Conflict(message) => Self::failed_precondition(message),
            ApiError::Unavailable(message) => Self::unavailable(message),
            ApiError::Internal(message) => Self::internal(message),
        }
    }
}

pub(crate) struct Grpc(pub Service);

#[tonic::async_trait]
impl Fleet for Grpc {
    type InspectStream = Flow<pb::InspectOutput>;
    type EventsStream = Flow<pb::EventsResponse>;
    type FollowOverviewStream = Flow<pb::Overview>;
    type BackupStream = Flow<pb::BackupPiece>;
    type FollowStream = Flow<pb::Progress>;
    type FollowStacksStream = Flow<pb::ListStacksResponse>;
    type FollowOperationStream = Flow<pb::OperationState>;

    async fn list_machines(
        &self,
        request: Request<pb::ListMachinesRequest>,
    ) -> Reply<pb::ListMachinesResponse> {
        Ok(Response::new(self.0.machines(request.into_inner()).await?))
    }

    async fn list_units(
        &self,
        request: Request<pb::ListUnitsRequest>,
    ) -> Reply<pb::ListUnitsResponse> {
        Ok(Response::new(self.0.units(request.into_inner()).await?))
    }

    async fn list_unit_states(
        &self,
        _: Request<pb::ListUnitStatesRequest>,
    ) -> Reply<pb::ListUnitStatesResponse> {
        Ok(Response::new(self.0.states().await?))
    }

    async fn execute(&self, request: Request<pb::ExecuteRequest>) -> Reply<pb::ExecuteResponse> {
        let commands = parse_commands(request.into_inner().commands)?;
        let outcomes = self.0.execute(&commands).await?;
        Ok(Response::new(pb::ExecuteResponse { outcomes }))
    }

    async fn follow(&self, request: Request<pb::FollowRequest>) -> Reply<Self::FollowStream> {
        Ok(Response::new(self.0.follow(request.into_inner()).await?.err_into().boxed()))
    }

    async fn explain(&self, request: Request<pb::ExplainRequest>) -> Reply<pb::ExplainResponse> {
        let name = request.into_inner().name.parse().map_err(ApiError::from)?;
        Ok(Response::new(self.0.explain(&name).await?))
    }

    async fn set_metadata(
        &self,
        request: Request<pb::SetMetadataRequest>,
    ) -> Reply<pb::SetMetadataResponse> {
        let changes = request.into_inner().changes.into_iter().map(parse_change);
        self.0.set_metadata(&changes.collect::<Result<Vec<_>, _>>()?).await?;
        Ok(Response::new(pb::SetMetadataResponse {}))
    }

    async fn import(&self, request: Request<pb::ImportRequest>) -> Reply<pb::ImportResponse> {
        let (dry_run, response) =
            (request.get_ref().dry_run, self.0.import(request.into_inner()).await?);
        let imported = response
            .items
            .iter()
            .filter(|item| item.result() == pb::import_response::item::Result::Imported)
            .count();
        self.0
            .note(
                (!dry_run && imported > 0)
                    .then(|| Event::new(format!("imported from fleet (items: {imported})"))),
            )
            .await;
        Ok(Response::new(response))
    }

    async fn set_cordon(
        &self,
        request: Request<pb::SetCordonRequest>,
    ) -> Reply<pb::SetCordonResponse> {
        let pb::SetCordonRequest { machines, cordoned } = request.into_inner();
        let machines = machines.iter().map(|id| id.parse()).collect::<Result<_, _>>();
        self.0.set_cordon(&machines.map_err(ApiError::from)?, cordoned).await?;
        Ok(Response::new(pb::SetCordonResponse {}))
    }

    async fn headroom(&self, request: Request<pb::HeadroomRequest>) -> Reply<pb::HeadroomResponse> {
        if let Some(by) = request.into_inner().set {
            Caller::current().must_be_admin()?;
            let by = (!by.is_empty()).then(|| by.parse()).transpose().map_err(ApiError::from)?;
            self.0.set_headroom(by.as_ref()).await?;
        }
        let by = self.0.headroom().await?.map(|by| by.to_string()).unwrap_or_default();
        Ok(Response::new(pb::HeadroomResponse { by }))
    }

    async fn snapshot(&self, _: Request<pb::SnapshotRequest>) -> Reply<pb::SnapshotResponse> {
        Ok(Response::new(self.0.snapshot().await?))
    }

    async fn operate(&self, request: Request<pb::OperateRequest>) -> Reply<pb::OperateResponse> {
        let pb::OperateRequest { request, pace } = request.into_inner();
        let request = request.unwrap_or_default().try_into().map_err(ApiError::from)?;
        Ok(Response::new(self.0.operate(request, pace.unwrap_or_default().into()).await?))
    }

    async fn list_operations(
        &self,
        _: Request<pb::ListOperationsRequest>,
    ) -> Reply<pb::ListOperationsResponse> {
        Ok(Response::new(self.0.operations().await?))
    }

    async fn follow_operation(
        &self,
        request: Request<pb::OperationRef>,
    ) -> Reply<Self::FollowOperationStream> {
        let states = self.0.follow_operation(OperationId(request.into_inner().id)).await?;
        Ok(Response::new(states.err_into().boxed()))
    }

    async fn cancel_operation(
        &self,
        request: Request<pb::OperationRef>,
    ) -> Reply<pb::CancelOperationResponse> {
        self.0.cancel(OperationId(request.into_inner().id)).await?;
        Ok(Response::new(pb::CancelOperationResponse {}))
    }

    async fn roll(&self, request: Request<pb::RollRequest>) -> Reply<pb::RollResponse> {
        if !request.get_ref().dry_run {
            Caller::current().must_be_admin()?;
        }
        Ok(Response::new(self.0.roll(request.into_inner()).await?))
    }

    async fn control_rollout(
        &self,
        request: Request<pb::ControlRolloutRequest>,
    ) -> Reply<pb::Stack> {
        Ok(Response::new(self.0.control_rollout(request.into_inner()).await?))
    }

    async fn list_stacks(
        &self,
        request: Request<pb::ListStacksRequest>,
    ) -> Reply<pb::ListStacksResponse> {
        Ok(Response::new(self.0.stacks(request.into_inner()).await?))
    }

    async fn follow_stacks(
        &self,
        request: Request<pb::ListStacksRequest>,
    ) -> Reply<Self::FollowStacksStream> {
        Ok(Response::new(self.0.follow_stacks(request.into_inner()).await?.err_into().boxed()))
    }

    async fn set_ignored(
        &self,
        request: Request<pb::SetIgnoredRequest>,
    ) -> Reply<pb::SetIgnoredResponse> {
        let pb::SetIgnoredRequest { units, ignored } = request.into_inner();
        self.0.set_ignored(parse_names(&units)?, ignored).await?;
        Ok(Response::new(pb::SetIgnoredResponse {}))
    }

    async fn backup(&self, _: Request<pb::BackupRequest>) -> Reply<Self::BackupStream> {
        let text = self.0.backup().await?;
        let pieces: Vec<_> = text
            .as_bytes()
            .chunks(PIECE_BYTES)
            .map(|data| pb::BackupPiece { data: data.into() })
            .collect();
        Ok(Response::new(stream::iter(pieces).map(Ok).boxed()))
    }

    async fn restore(
        &self,
        request: Request<Streaming<pb::RestorePiece>>,
    ) -> Reply<pb::RestoreResponse> {
        let (mut pieces, mut whole) = (request.into_inner(), pb::RestorePiece::default());
        while let Some(piece) = pieces.message().await? {
            whole.data.extend(piece.data);
            (whole.dry_run, whole.force) = (piece.dry_run, piece.force);
            if whole.data.len() > MAX_BACKUP_BYTES {
                return Err(Status::invalid_argument(format!(
                    "the backup is over {MAX_BACKUP_BYTES} bytes"
                )));
            }
        }
        Ok(Response::new(self.0.restore(whole).await?))
    }

    async fn accept_rewind(
        &self,
        _: Request<pb::AcceptRewindRequest>,
    ) -> Reply<pb::AcceptRewindResponse> {
        Ok(Response::new(self.0.accept_rewind().await?))
    }

    async fn reclaim_space(
        &self,
        _: Request<pb::ReclaimSpaceRequest>,
    ) -> Reply<pb::ReclaimSpaceResponse> {
        Ok(Response::new(self.0.reclaim_space().await?))
    }

    async fn announce_control(
        &self,
        request: Request<pb::AnnounceControlRequest>,
    ) -> Reply<pb::AnnounceControlResponse> {
        self.0.learn_of_control(&request.into_inner().address)?;
        Ok(Response::new(pb::AnnounceControlResponse {}))
    }

    async fn issue_credential(
        &self,
        request: Request<pb::IssueCredentialRequest>,
    ) -> Reply<pb::IssueCredentialResponse> {
        Ok(Response::new(self.0.issue(request.into_inner()).await?))
    }

    async fn list_credentials(
        &self,
        _: Request<pb::ListCredentialsRequest>,
    ) -> Reply<pb::ListCredentialsResponse> {
        Ok(Response::new(self.0.credentials().await?))
    }

    async fn revoke_credential(
        &self,
        request: Request<pb::RevokeCredentialRequest>,
    ) -> Reply<pb::RevokeCredentialResponse> {
        self.0.revoke(&request.into_inner().name.parse().map_err(ApiError::from)?).await?;
        Ok(Response::new(pb::RevokeCredentialResponse {}))
    }

    async fn confirm_credential(
        &self,
        request: Request<pb::ConfirmCredentialRequest>,
    ) -> Reply<pb::ConfirmCredentialResponse> {
        self.0.confirm(&request.into_inner().name.parse().map_err(ApiError::from)?).await?;
        Ok(Response::new(pb::ConfirmCredentialResponse {}))
    }

    async fn enrol(&self, request: Request<pb::EnrolRequest>) -> Reply<pb::EnrolResponse> {
        Ok(Response::new(self.0.enrol(request.into_inner()).await?))
    }

    async fn remove_machine(
        &self,
        request: Request<pb::RemoveMachineRequest>,
    ) -> Reply<pb::RemoveMachineResponse> {
        Ok(Response::new(self.0.remove_machine(request.into_inner()).await?))
    }

    async fn inspect(&self, request: Request<pb::InspectRequest>) -> Reply<Self::InspectStream> {
        Ok(Response::new(self.0.inspect(request.into_inner()).await?))
    }

    async fn events(&self, request: Request<pb::EventsRequest>) -> Reply<Self::EventsStream> {
        Ok(Response::new(self.0.events(request.into_inner()).await?.err_into().boxed()))
    }

    async fn diagnose(&self, _: Request<pb::DiagnoseRequest>) -> Reply<pb::DiagnoseResponse> {
        Ok(Response::new(pb::DiagnoseResponse { findings: self.0.diagnose().await }))
    }

    async fn follow_overview(
        &self,
        _: Request<pb::OverviewRequest>,
    ) -> Reply<Self::FollowOverviewStream> {
        Ok(Response::new(self.0.follow_overview().await?.err_into().boxed()))
    }
}
