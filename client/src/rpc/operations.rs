//! Operations: drains, moves and rebalances.

use fleet_model::{OperationId, Pace, Request};
use fleet_proto::v1 as pb;
use tonic::Streaming;

use super::Result;
use crate::client::Client;

impl Client {
    /// Plans an operation, and hands it to the leader.
    pub async fn operate(&self, request: &Request, pace: Pace) -> Result<pb::OperateResponse> {
        let request = pb::OperateRequest { request: Some(request.into()), pace: Some(pace.into()) };
        self.call(self.stub().operate(request)).await
    }

    /// The operations that are under way, and the latest that have ended.
    pub async fn list_operations(&self) -> Result<pb::ListOperationsResponse> {
        self.call(self.stub().list_operations(pb::ListOperationsRequest {})).await
    }

    /// Reports on an operation until it ends.
    pub async fn follow_operation(&self, id: OperationId) -> Result<Streaming<pb::OperationState>> {
        self.call(self.stub().follow_operation(pb::OperationRef { id: id.0 })).await
    }

    /// Has an operation begin no further step.
    pub async fn cancel_operation(&self, id: OperationId) -> Result<()> {
        self.call(self.stub().cancel_operation(pb::OperationRef { id: id.0 })).await?;
        Ok(())
    }
}
