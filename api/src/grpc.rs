//! The gRPC face. Each method unwraps its request and calls the [`Service`].

use fleet_model::OperationId;
use fleet_proto::PIECE_BYTES;
use fleet_proto::v1 as pb;
use fleet_proto::v1::fleet_server::Fleet;
use fleet_proto::{format_optional, parse_optional};
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tonic::{Request, Response, Status, Streaming};

use crate::access::Caller;
use crate::convert::{parse_names, split_exec_input};
use crate::error::ApiError;
use crate::machines::{Cordon, parse_metadata_change};
use crate::recovery::MAX_BACKUP_BYTES;
use crate::service::Service;
use crate::units::{InspectStream, parse_commands, parse_contents};

type RpcResult<T> = Result<Response<T>, Status>;
type ResponseStream<T> = BoxStream<'static, Result<T, Status>>;

/// Implements the service of `proto/api/service.proto`.
pub(crate) struct GrpcApi {
    pub service: Service,
}

#[tonic::async_trait]
impl Fleet for GrpcApi {
    type InspectStream = InspectStream;
    type ExecStream = InspectStream;
    type StreamUnitStatesStream = ResponseStream<pb::ListUnitStatesResponse>;
    type LogsStream = ResponseStream<pb::LogsResponse>;
    type EventsStream = ResponseStream<pb::EventsResponse>;
    type FollowOverviewStream = ResponseStream<pb::Overview>;
    type BackupStream = ResponseStream<pb::BackupPiece>;
    type FollowStream = ResponseStream<pb::Progress>;
    type FollowStacksStream = ResponseStream<pb::ListStacksResponse>;
    type FollowServicesStream = ResponseStream<pb::ListServicesResponse>;
    type FollowRunsStream = ResponseStream<pb::ListRunsResponse>;
    type FollowOperationStream = ResponseStream<pb::OperationState>;

    async fn list_machines(
        &self,
        request: Request<pb::ListMachinesRequest>,
    ) -> RpcResult<pb::ListMachinesResponse> {
        Ok(Response::new(self.service.list_machines(request.into_inner()).await?))
    }

    async fn list_units(
        &self,
        request: Request<pb::ListUnitsRequest>,
    ) -> RpcResult<pb::ListUnitsResponse> {
        Ok(Response::new(self.service.list_units(request.into_inner()).await?))
    }

    async fn list_unit_states(
        &self,
        request: Request<pb::ListUnitStatesRequest>,
    ) -> RpcResult<pb::ListUnitStatesResponse> {
        Ok(Response::new(self.service.list_unit_states(request.into_inner()).await?))
    }

    async fn stream_unit_states(
        &self,
        request: Request<pb::ListUnitStatesRequest>,
    ) -> RpcResult<Self::StreamUnitStatesStream> {
        let pieces = self.service.list_unit_states_in_pieces(request.into_inner()).await?;
        Ok(streaming(stream::iter(pieces.map(Ok))))
    }

    async fn search_units(
        &self,
        request: Request<pb::SearchUnitsRequest>,
    ) -> RpcResult<pb::SearchUnitsResponse> {
        Ok(Response::new(self.service.search_units(request.into_inner()).await?))
    }

    async fn read_files(
        &self,
        request: Request<pb::ReadFilesRequest>,
    ) -> RpcResult<pb::ReadFilesResponse> {
        let name = request.into_inner().unit.parse().map_err(ApiError::from)?;
        Ok(Response::new(self.service.read_files(&name).await?))
    }

    async fn execute(
        &self,
        request: Request<pb::ExecuteRequest>,
    ) -> RpcResult<pb::ExecuteResponse> {
        let pb::ExecuteRequest { commands, file_contents } = request.into_inner();
        let commands = parse_commands(commands)?;
        let outcomes = self.service.execute(&commands, &parse_contents(file_contents)?).await?;
        Ok(Response::new(pb::ExecuteResponse { outcomes }))
    }

    async fn follow(&self, request: Request<pb::FollowRequest>) -> RpcResult<Self::FollowStream> {
        Ok(streaming(self.service.follow(request.into_inner()).await?))
    }

    async fn explain(
        &self,
        request: Request<pb::ExplainRequest>,
    ) -> RpcResult<pb::ExplainResponse> {
        let name = request.into_inner().name.parse().map_err(ApiError::from)?;
        Ok(Response::new(self.service.explain(&name).await?))
    }

    async fn set_metadata(
        &self,
        request: Request<pb::SetMetadataRequest>,
    ) -> RpcResult<pb::SetMetadataResponse> {
        let changes = request.into_inner().changes.into_iter().map(parse_metadata_change);
        let changes: Vec<_> = changes.collect::<Result<_, _>>().map_err(ApiError::from)?;
        self.service.set_metadata(&changes).await?;
        Ok(Response::new(pb::SetMetadataResponse {}))
    }

    async fn import(&self, request: Request<pb::ImportRequest>) -> RpcResult<pb::ImportResponse> {
        Ok(Response::new(self.service.import(request.into_inner()).await?))
    }

    async fn set_cordon(
        &self,
        request: Request<pb::SetCordonRequest>,
    ) -> RpcResult<pb::SetCordonResponse> {
        let request = request.into_inner();
        let machines = parse_names(&request.machines).map_err(ApiError::from)?;
        let cordon = if request.cordoned { Cordon::On } else { Cordon::Off };
        self.service.set_cordon(&machines, cordon).await?;
        Ok(Response::new(pb::SetCordonResponse {}))
    }

    async fn headroom(
        &self,
        request: Request<pb::HeadroomRequest>,
    ) -> RpcResult<pb::HeadroomResponse> {
        if let Some(setting) = request.into_inner().set {
            Caller::current().require_admin()?;
            let domain = parse_optional(&setting).map_err(ApiError::from)?;
            self.service.set_headroom(domain.as_ref()).await?;
        }
        let domain = self.service.headroom().await?;
        Ok(Response::new(pb::HeadroomResponse { by: format_optional(domain) }))
    }

    async fn snapshot(
        &self,
        request: Request<pb::SnapshotRequest>,
    ) -> RpcResult<pb::SnapshotResponse> {
        Ok(Response::new(self.service.snapshot(request.into_inner()).await?))
    }

    async fn operate(
        &self,
        request: Request<pb::OperateRequest>,
    ) -> RpcResult<pb::OperateResponse> {
        let pb::OperateRequest { request, pace } = request.into_inner();
        let request = request.unwrap_or_default().try_into().map_err(ApiError::from)?;
        let pace = pace.unwrap_or_default().into();
        Ok(Response::new(self.service.operate(request, pace).await?))
    }

    async fn list_operations(
        &self,
        _: Request<pb::ListOperationsRequest>,
    ) -> RpcResult<pb::ListOperationsResponse> {
        Ok(Response::new(self.service.list_operations().await?))
    }

    async fn follow_operation(
        &self,
        request: Request<pb::OperationRef>,
    ) -> RpcResult<Self::FollowOperationStream> {
        let id = OperationId(request.into_inner().id);
        Ok(streaming(self.service.follow_operation(id).await?))
    }

    async fn cancel_operation(
        &self,
        request: Request<pb::OperationRef>,
    ) -> RpcResult<pb::CancelOperationResponse> {
        self.service.cancel_operation(OperationId(request.into_inner().id)).await?;
        Ok(Response::new(pb::CancelOperationResponse {}))
    }

    async fn roll(&self, request: Request<pb::RollRequest>) -> RpcResult<pb::RollResponse> {
        Ok(Response::new(self.service.roll(request.into_inner()).await?))
    }

    async fn control_rollout(
        &self,
        request: Request<pb::ControlRolloutRequest>,
    ) -> RpcResult<pb::Stack> {
        Ok(Response::new(self.service.control_rollout(request.into_inner()).await?))
    }

    async fn list_stacks(
        &self,
        request: Request<pb::ListStacksRequest>,
    ) -> RpcResult<pb::ListStacksResponse> {
        Ok(Response::new(self.service.list_stacks(request.into_inner()).await?))
    }

    async fn get_revision(
        &self,
        request: Request<pb::GetRevisionRequest>,
    ) -> RpcResult<pb::GetRevisionResponse> {
        Ok(Response::new(self.service.revision(request.into_inner()).await?))
    }

    async fn follow_stacks(
        &self,
        request: Request<pb::ListStacksRequest>,
    ) -> RpcResult<Self::FollowStacksStream> {
        Ok(streaming(self.service.follow_stacks(request.into_inner()).await?))
    }

    async fn list_services(
        &self,
        request: Request<pb::ListServicesRequest>,
    ) -> RpcResult<pb::ListServicesResponse> {
        Ok(Response::new(self.service.list_services(request.into_inner()).await?))
    }

    async fn follow_services(
        &self,
        request: Request<pb::ListServicesRequest>,
    ) -> RpcResult<Self::FollowServicesStream> {
        Ok(streaming(self.service.follow_services(request.into_inner()).await?))
    }

    async fn start_run(
        &self,
        request: Request<pb::StartRunRequest>,
    ) -> RpcResult<pb::StartRunResponse> {
        Ok(Response::new(self.service.start_run(request.into_inner()).await?))
    }

    async fn cancel_run(
        &self,
        request: Request<pb::CancelRunRequest>,
    ) -> RpcResult<pb::CancelRunResponse> {
        Ok(Response::new(self.service.cancel_run(request.into_inner()).await?))
    }

    async fn list_runs(
        &self,
        request: Request<pb::ListRunsRequest>,
    ) -> RpcResult<pb::ListRunsResponse> {
        Ok(Response::new(self.service.list_runs(request.into_inner()).await?))
    }

    async fn follow_runs(
        &self,
        request: Request<pb::ListRunsRequest>,
    ) -> RpcResult<Self::FollowRunsStream> {
        Ok(streaming(self.service.follow_runs(request.into_inner()).await?))
    }

    async fn list_jobs(&self, _: Request<pb::ListJobsRequest>) -> RpcResult<pb::ListJobsResponse> {
        Ok(Response::new(self.service.list_jobs().await?))
    }

    async fn set_ignored(
        &self,
        request: Request<pb::SetIgnoredRequest>,
    ) -> RpcResult<pb::SetIgnoredResponse> {
        self.service.set_ignored(request.into_inner()).await?;
        Ok(Response::new(pb::SetIgnoredResponse {}))
    }

    async fn set_secret(
        &self,
        request: Request<pb::SetSecretRequest>,
    ) -> RpcResult<pb::SetSecretResponse> {
        Ok(Response::new(self.service.set_secret(request.into_inner()).await?))
    }

    async fn list_secrets(
        &self,
        request: Request<pb::ListSecretsRequest>,
    ) -> RpcResult<pb::ListSecretsResponse> {
        Ok(Response::new(self.service.list_secrets(request.into_inner()).await?))
    }

    async fn assign_secret(
        &self,
        request: Request<pb::AssignSecretRequest>,
    ) -> RpcResult<pb::AssignSecretResponse> {
        self.service.assign_secret(request.into_inner()).await?;
        Ok(Response::new(pb::AssignSecretResponse {}))
    }

    async fn delete_secret(
        &self,
        request: Request<pb::DeleteSecretRequest>,
    ) -> RpcResult<pb::DeleteSecretResponse> {
        let name = request.into_inner().name.parse().map_err(ApiError::from)?;
        self.service.delete_secret(&name).await?;
        Ok(Response::new(pb::DeleteSecretResponse {}))
    }

    async fn rotate_secret_key(
        &self,
        _: Request<pb::RotateSecretKeyRequest>,
    ) -> RpcResult<pb::RotateSecretKeyResponse> {
        Ok(Response::new(self.service.rotate_secret_key().await?))
    }

    async fn export_secret_keys(
        &self,
        _: Request<pb::ExportSecretKeysRequest>,
    ) -> RpcResult<pb::SecretKeys> {
        Ok(Response::new(self.service.export_secret_keys().await?))
    }

    async fn import_secret_keys(
        &self,
        request: Request<pb::SecretKeys>,
    ) -> RpcResult<pb::ImportSecretKeysResponse> {
        self.service.import_secret_keys(request.into_inner()).await?;
        Ok(Response::new(pb::ImportSecretKeysResponse {}))
    }

    async fn backup(&self, _: Request<pb::BackupRequest>) -> RpcResult<Self::BackupStream> {
        let text = self.service.backup().await?;
        let chunks = text.as_bytes().chunks(PIECE_BYTES);
        let pieces: Vec<_> = chunks.map(|data| Ok(pb::BackupPiece { data: data.into() })).collect();
        Ok(streaming(stream::iter(pieces)))
    }

    async fn restore(
        &self,
        request: Request<Streaming<pb::RestorePiece>>,
    ) -> RpcResult<pb::RestoreResponse> {
        let whole = join_pieces(request.into_inner()).await?;
        Ok(Response::new(self.service.restore(whole).await?))
    }

    async fn accept_rewind(
        &self,
        _: Request<pb::AcceptRewindRequest>,
    ) -> RpcResult<pb::AcceptRewindResponse> {
        Ok(Response::new(self.service.accept_rewind().await?))
    }

    async fn reclaim_space(
        &self,
        _: Request<pb::ReclaimSpaceRequest>,
    ) -> RpcResult<pb::ReclaimSpaceResponse> {
        Ok(Response::new(self.service.reclaim_space().await?))
    }

    async fn announce_control(
        &self,
        request: Request<pb::AnnounceControlRequest>,
    ) -> RpcResult<pb::AnnounceControlResponse> {
        self.service.add_control_address(&request.into_inner().address)?;
        Ok(Response::new(pb::AnnounceControlResponse {}))
    }

    async fn issue_credential(
        &self,
        request: Request<pb::IssueCredentialRequest>,
    ) -> RpcResult<pb::IssueCredentialResponse> {
        Ok(Response::new(self.service.issue_credential(request.into_inner()).await?))
    }

    async fn list_credentials(
        &self,
        _: Request<pb::ListCredentialsRequest>,
    ) -> RpcResult<pb::ListCredentialsResponse> {
        Ok(Response::new(self.service.list_credentials().await?))
    }

    async fn revoke_credential(
        &self,
        request: Request<pb::RevokeCredentialRequest>,
    ) -> RpcResult<pb::RevokeCredentialResponse> {
        let name = request.into_inner().name.parse().map_err(ApiError::from)?;
        self.service.revoke_credential(&name).await?;
        Ok(Response::new(pb::RevokeCredentialResponse {}))
    }

    async fn confirm_credential(
        &self,
        request: Request<pb::ConfirmCredentialRequest>,
    ) -> RpcResult<pb::ConfirmCredentialResponse> {
        let name = request.into_inner().name.parse().map_err(ApiError::from)?;
        self.service.confirm_credential(&name).await?;
        Ok(Response::new(pb::ConfirmCredentialResponse {}))
    }

    async fn open_session(
        &self,
        request: Request<pb::OpenSessionRequest>,
    ) -> RpcResult<pb::OpenSessionResponse> {
        Ok(Response::new(self.service.open_session(request.into_inner()).await?))
    }

    async fn close_session(
        &self,
        _: Request<pb::CloseSessionRequest>,
    ) -> RpcResult<pb::CloseSessionResponse> {
        self.service.close_session().await?;
        Ok(Response::new(pb::CloseSessionResponse {}))
    }

    async fn who_am_i(&self, _: Request<pb::WhoAmIRequest>) -> RpcResult<pb::WhoAmIResponse> {
        let caller = Caller::current();
        Ok(Response::new(pb::WhoAmIResponse::new(caller.name, &caller.rights)))
    }

    async fn enrol(&self, request: Request<pb::EnrolRequest>) -> RpcResult<pb::EnrolResponse> {
        Ok(Response::new(self.service.enrol(request.into_inner()).await?))
    }

    async fn rotate_authority(
        &self,
        _: Request<pb::RotateAuthorityRequest>,
    ) -> RpcResult<pb::RotateAuthorityResponse> {
        Ok(Response::new(self.service.rotate_authority().await?))
    }

    async fn get_rotation(
        &self,
        _: Request<pb::GetRotationRequest>,
    ) -> RpcResult<pb::GetRotationResponse> {
        Ok(Response::new(self.service.rotation().await?))
    }

    async fn get_authority(
        &self,
        _: Request<pb::GetAuthorityRequest>,
    ) -> RpcResult<pb::GetAuthorityResponse> {
        Ok(Response::new(self.service.authority()?))
    }

    async fn remove_machine(
        &self,
        request: Request<pb::RemoveMachineRequest>,
    ) -> RpcResult<pb::RemoveMachineResponse> {
        Ok(Response::new(self.service.remove_machine(request.into_inner()).await?))
    }

    async fn inspect(
        &self,
        request: Request<pb::InspectRequest>,
    ) -> RpcResult<Self::InspectStream> {
        Ok(Response::new(self.service.inspect(request.into_inner()).await?))
    }

    async fn usage(&self, request: Request<pb::UsageRequest>) -> RpcResult<pb::UsageResponse> {
        Ok(Response::new(self.service.usage(request.into_inner()).await?))
    }

    async fn logs(&self, request: Request<pb::LogsRequest>) -> RpcResult<Self::LogsStream> {
        Ok(streaming(self.service.logs(request.into_inner()).await?))
    }

    async fn exec(
        &self,
        request: Request<Streaming<pb::ExecInput>>,
    ) -> RpcResult<Self::ExecStream> {
        let (start, input) = split_exec_input(request.into_inner()).await?;
        Ok(Response::new(self.service.exec(start, input).await?))
    }

    async fn events(&self, request: Request<pb::EventsRequest>) -> RpcResult<Self::EventsStream> {
        Ok(streaming(self.service.events(request.into_inner()).await?))
    }

    async fn diagnose(&self, _: Request<pb::DiagnoseRequest>) -> RpcResult<pb::DiagnoseResponse> {
        let findings = self.service.diagnose().await;
        Ok(Response::new(pb::DiagnoseResponse { findings }))
    }

    async fn follow_overview(
        &self,
        _: Request<pb::OverviewRequest>,
    ) -> RpcResult<Self::FollowOverviewStream> {
        Ok(streaming(self.service.follow_overview().await?))
    }
}

fn streaming<T>(
    messages: impl Stream<Item = Result<T, ApiError>> + Send + 'static,
) -> Response<ResponseStream<T>> {
    Response::new(messages.err_into().boxed())
}

/// Joins the pieces of a backup file into one. The flags count as the last piece has them.
async fn join_pieces(mut pieces: Streaming<pb::RestorePiece>) -> Result<pb::RestorePiece, Status> {
    let mut whole = pb::RestorePiece::default();
    while let Some(piece) = pieces.message().await? {
        whole.data.extend(piece.data);
        whole.dry_run = piece.dry_run;
        whole.force = piece.force;
        if whole.data.len() > MAX_BACKUP_BYTES {
            let message = format!("the backup is over {MAX_BACKUP_BYTES} bytes");
            return Err(Status::invalid_argument(message));
        }
    }
    Ok(whole)
}
