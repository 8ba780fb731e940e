//! Stacks, their rollouts and their services.

use fleet_model::ServiceName;
use fleet_model::stack::{RevisionId, Stack, StackName};
use fleet_proto::v1 as pb;
use fleet_proto::v1::control_rollout_request::Control;
use fleet_proto::v1::roll_request::Order;
use tonic::Streaming;

use super::Result;
use crate::client::Client;
use crate::plan::Plan;

impl Client {
    /// Works out a rollout, and unless it is a dry run, hands it to the leader.
    pub async fn roll(&self, request: pb::RollRequest) -> Result<pb::RollResponse> {
        let limit = match request.order {
            Some(Order::Apply(_) | Order::Retry(_) | Order::Undo(_)) => self.render_timeout,
            _ => self.request_timeout,
        };
        self.call_within(limit, self.stub().roll(request)).await
    }

    /// Pauses, resumes, promotes or reverses a rollout, and gives the stack as it then is.
    pub async fn control_rollout(&self, name: &StackName, control: Control) -> Result<Stack> {
        let request = pb::ControlRolloutRequest { name: name.to_string(), control: control.into() };
        let stack = self.call(self.stub().control_rollout(request)).await?;
        Ok(stack.try_into()?)
    }

    /// All stacks, or the named one with its parent and its descendants.
    pub async fn list_stacks(&self, name: Option<&StackName>) -> Result<pb::ListStacksResponse> {
        let name = name.map(StackName::to_string).unwrap_or_default();
        self.call(self.stub().list_stacks(pb::ListStacksRequest { name })).await
    }

    /// What one of a stack's revisions has changed, or is changing.
    pub async fn revision(&self, name: &StackName, id: RevisionId) -> Result<Plan> {
        let request = pb::GetRevisionRequest { name: name.to_string(), revision: id.0 };
        let response = self.call(self.stub().get_revision(request)).await?;
        let revision = response.revision.unwrap_or_default().try_into()?;
        Ok(Plan::new(name.clone(), revision, response.file_contents.into_iter().collect()))
    }

    /// A stack with its parent and its descendants, and the same again after each change.
    pub async fn follow_stacks(
        &self,
        name: &StackName,
    ) -> Result<Streaming<pb::ListStacksResponse>> {
        let request = pb::ListStacksRequest { name: name.to_string() };
        self.call(self.stub().follow_stacks(request)).await
    }

    /// The instances of every service, or of the one that is named.
    pub async fn list_services(
        &self,
        name: Option<&ServiceName>,
    ) -> Result<pb::ListServicesResponse> {
        let request = pb::ListServicesRequest { name: fleet_proto::format_optional(name) };
        self.call(self.stub().list_services(request)).await
    }

    /// The same listing, and again after each change.
    pub async fn follow_services(
        &self,
        name: Option<&ServiceName>,
    ) -> Result<Streaming<pb::ListServicesResponse>> {
        let request = pb::ListServicesRequest { name: fleet_proto::format_optional(name) };
        self.call(self.stub().follow_services(request)).await
    }
}
