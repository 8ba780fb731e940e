//! Operations, which are drains, moves and rebalances. The API plans and stores one, and the leader
//! carries it out.

use fleet_model::{
    Event, FeatureLevel, Grant, Nonce, Operation, OperationId, Pace, Request, Stage, Step, Steps,
};
use fleet_proto::v1 as pb;
use fleet_registry::{Records, Scope, Subscription};
use fleet_scheduler::{Proposal, propose};
use futures_util::{Stream, stream};

use crate::access::Caller;
use crate::blocking::run_blocking;
use crate::conflict::retry_on_conflict;
use crate::error::ApiError;
use crate::events::{audit, log};
use crate::machines::Cordon;
use crate::service::Service;

/// What came of storing an operation.
enum Started {
    New(OperationId),
    /// Someone else has started the same request meanwhile.
    AlreadyUnderWay(OperationId),
}

impl Service {
    /// Returns the whole cluster as JSON, from which a client can plan an operation by itself.
    pub(crate) async fn snapshot(
        &self,
        request: pb::SnapshotRequest,
    ) -> Result<pb::SnapshotResponse, ApiError> {
        Caller::current().require_read(Grant::Text, "the cluster's units", None)?;
        let reader = FeatureLevel::from_stored(request.feature_level);
        let mut records = self.view(&Scope::Everything).await?;
        run_blocking(move || {
            let json = records.snapshot()?.to_json_for(reader);
            Ok(pb::SnapshotResponse { json, unreadable: records.damage() })
        })
        .await
    }

    /// Plans an operation and stores it, unless the same one is under way or there is nothing to do.
    pub(crate) async fn operate(
        &self,
        request: Request,
        pace: Pace,
    ) -> Result<pb::OperateResponse, ApiError> {
        let records = self.joined_registry().await?.read(&Scope::Everything).await?;
        if let Some(id) = find_under_way(&records, &request)? {
            return Ok(already_under_way(id));
        }
        let proposal = plan_operation(records, request.clone()).await?;
        let expected = proposal.steps.iter().map(Into::into).collect();
        if let Request::Drain { machines, .. } = &request {
            // A drain is stored even with nothing to move, as it also stops the machines' globals.
            self.set_cordon(machines, Cordon::On).await?;
        } else if proposal.steps.iter().all(|step| step.stage == Stage::Skipped) {
            return Ok(pb::OperateResponse { id: 0, expected, already_under_way: false });
        }

        let operation = Operation {
            request,
            pace,
            nonce: Nonce(fastrand::u64(..)),
            created: fleet_registry::now(),
            planned: proposal.steps.len() as u32,
            cancelled: false,
            outcome: None,
        };
        let steps = proposal.queue();
        let id = match retry_on_conflict(|| self.try_start_operation(&operation, &steps)).await? {
            Started::New(id) => id,
            Started::AlreadyUnderWay(id) => return Ok(already_under_way(id)),
        };
        self.registry.add_steps(id, &steps).await?;
        log(audit([beginning(id, &operation)]));
        Ok(pb::OperateResponse { id: id.0, expected, already_under_way: false })
    }

    async fn try_start_operation(
        &self,
        operation: &Operation,
        steps: &[Step],
    ) -> Result<Started, ApiError> {
        let records = self.registry.read(&Scope::Operations).await?;
        // A write that seemed to lose may have lost to itself, when it was repeated after a timeout.
        let own = records.operations().find(|(_, stored)| stored.nonce == operation.nonce);
        if let Some((id, _)) = own {
            return Ok(Started::New(id));
        }
        if let Some(id) = find_under_way(&records, &operation.request)? {
            return Ok(Started::AlreadyUnderWay(id));
        }
        let audit = audit([beginning(records.next_operation_id(), operation)]);
        match self.registry.add_operation(&records, operation, steps, &audit).await? {
            Some(id) => Ok(Started::New(id)),
            None => {
                Err(ApiError::WriteConflict("others keep starting operations; try again".into()))
            }
        }
    }

    pub(crate) async fn list_operations(&self) -> Result<pb::ListOperationsResponse, ApiError> {
        let records = self.view(&Scope::Operations).await?;
        let operations = records
            .operations()
            .map(|(id, operation)| describe_operation(id, operation, &records.steps(id)));
        Ok(pb::ListOperationsResponse {
            operations: operations.collect(),
            unreadable: records.damage(),
        })
    }

    pub(crate) async fn cancel_operation(&self, id: OperationId) -> Result<(), ApiError> {
        self.check_joined().await?;
        retry_on_conflict(|| self.try_cancel_operation(id)).await
    }

    async fn try_cancel_operation(&self, id: OperationId) -> Result<(), ApiError> {
        let records = self.registry.read(&Scope::Operation(id)).await?;
        match records.operation(id) {
            Ok(None) => return Err(operation_not_found(id)),
            Ok(Some(Operation { cancelled: true, .. })) => return Ok(()),
            Ok(Some(Operation { outcome: Some(outcome), .. })) => {
                return Err(ApiError::FailedPrecondition(format!(
                    "operation {id} has already ended: {}",
                    outcome.verdict
                )));
            }
            // Cancelling is also the way to be rid of an operation that cannot be read.
            Ok(Some(_)) | Err(_) => {}
        }
        let audit = audit([Event::new(format!("cancelled operation {id}"))]);
        if !self.registry.cancel_operation(&records, id, &audit).await?.is_stored() {
            let message = format!("operation {id} keeps changing; try again");
            return Err(ApiError::WriteConflict(message));
        }
        log(audit);
        Ok(())
    }

    /// Sends the operation after each change until it ends, with only the steps that have changed.
    pub(crate) async fn follow_operation(
        &self,
        id: OperationId,
    ) -> Result<impl Stream<Item = Result<pb::OperationState, ApiError>> + use<>, ApiError> {
        self.check_joined().await?;
        let follower = OperationFollower {
            subscription: self.subscribe(Scope::Operation(id)),
            id,
            sent_steps: Steps::new(),
            has_ended: false,
        };
        Ok(stream::try_unfold(follower, |mut follower| async {
            if follower.has_ended {
                return Ok(None);
            }
            let state = follower.next_state().await?;
            Ok(Some((state, follower)))
        }))
    }
}

/// The state of one client's stream.
struct OperationFollower {
    subscription: Subscription,
    id: OperationId,
    /// Each step as the client was last sent it.
    sent_steps: Steps,
    has_ended: bool,
}

impl OperationFollower {
    async fn next_state(&mut self) -> Result<pb::OperationState, ApiError> {
        let records = self.subscription.next().await?;
        let operation = records.operation(self.id)?.ok_or_else(|| operation_not_found(self.id))?;
        let mut changed_steps = records.steps(self.id);
        changed_steps.retain(|index, step| self.sent_steps.get(index) != Some(step));
        let state = describe_operation(self.id, operation, &changed_steps);
        self.sent_steps.extend(changed_steps);
        self.has_ended = operation.outcome.is_some();
        Ok(state)
    }
}

/// Plans on a snapshot, just as fleetctl does for a dry run.
async fn plan_operation(mut records: Records, request: Request) -> Result<Proposal, ApiError> {
    run_blocking(move || Ok(propose(records.snapshot()?.cluster, &request)?)).await
}

/// Finds the running operation that has the same request. It fails if another is in the way.
fn find_under_way(records: &Records, request: &Request) -> Result<Option<OperationId>, ApiError> {
    for (id, running) in records.running_operations() {
        // One whose steps were never all stored will not get anywhere.
        let has_all_steps = || records.steps(id).len() >= running.planned as usize;
        if *request == running.request && !running.cancelled && has_all_steps() {
            return Ok(Some(id));
        }
        if must_wait_for(request, &running.request) {
            return Err(ApiError::FailedPrecondition(format!(
                "operation {id} ({}) is under way; wait with `fleetctl operation {id} --follow`, or `fleetctl cancel {id}`",
                running.request
            )));
        }
    }
    Ok(None)
}

/// A drain waits for another drain of the same machine, and a rebalance for any operation.
fn must_wait_for(request: &Request, running: &Request) -> bool {
    match (request, running) {
        (Request::Drain { machines, .. }, Request::Drain { machines: draining, .. }) => {
            !machines.is_disjoint(draining)
        }
        (Request::Rebalance { .. }, _) => true,
        _ => false,
    }
}

fn beginning(id: OperationId, operation: &Operation) -> Event {
    Event::new(format!("began operation {id}: {}", operation.request))
}

fn already_under_way(id: OperationId) -> pb::OperateResponse {
    pb::OperateResponse { id: id.0, expected: Vec::new(), already_under_way: true }
}

fn operation_not_found(id: OperationId) -> ApiError {
    ApiError::NotFound(format!("there is no operation {id}; see `fleetctl list-operations`"))
}

pub(crate) fn describe_operation(
    id: OperationId,
    operation: &Operation,
    steps: &Steps,
) -> pb::OperationState {
    let steps = steps.iter().map(|(index, step)| (*index, step.into())).collect();
    pb::OperationState { id: id.0, operation: Some(operation.into()), steps }
}
