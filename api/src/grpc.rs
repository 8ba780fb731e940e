//! The gRPC face.

use fleet_proto::v1::fleet_server::Fleet;
use fleet_proto::v1::{self as pb};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status};

use crate::Service;
use crate::error::ApiError;
use crate::execute::parse_command;
use crate::metadata::parse_change;

type Reply<T> = Result<Response<T>, Status>;

impl From<ApiError> for Status {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Invalid(message) => Self::invalid_argument(message),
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
    type FollowStream = BoxStream<'static, Result<pb::Progress, Status>>;

    async fn list_machines(
        &self,
        _: Request<pb::ListMachinesRequest>,
    ) -> Reply<pb::ListMachinesResponse> {
        Ok(Response::new(self.0.machines().await?))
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
        let commands = request.into_inner().commands.into_iter().map(parse_command);
        let outcomes = self.0.execute(&commands.collect::<Result<Vec<_>, _>>()?).await?;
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
        Ok(Response::new(self.0.import(request.into_inner()).await?))
    }
}
