//! Drains, moves and rebalances: planned here, and carried out by the leader.

use fleet_model::{Event, Nonce, Operation, OperationId, Pace, Request, Stage, Steps};
use fleet_proto::v1 as pb;
use fleet_registry::{Error, Records, Scope, WatchCache};
use fleet_scheduler::{Proposal, propose};
use futures_util::{Stream, TryStreamExt, stream};

use crate::Service;
use crate::error::ApiError;
use crate::execute::ROUNDS;

impl Service {
    pub(crate) async fn snapshot(&self) -> Result<pb::SnapshotResponse, ApiError> {
        let mut records = self.registry().await?.read(&Scope::Everything).await?;
        aside(move || {
            Ok(pb::SnapshotResponse {
                json: records.snapshot()?.to_json(),
                unreadable: records.damage(),
            })
        })
        .await
    }

    pub(crate) async fn operate(
        &self,
        request: Request,
        pace: Pace,
    ) -> Result<pb::OperateResponse, ApiError> {
        let registry = self.registry().await?;
        let mut records = registry.read(&Scope::Everything).await?;
        if let Some(id) = under_way(&records, &request)? {
            return Ok(pb::OperateResponse {
                id: id.0,
                already_under_way: true,
                expected: Vec::new(),
            });
        }
        let asked = request.clone();
        let proposal: Proposal =
            aside(move || Ok(propose(records.snapshot()?.cluster, &asked)?)).await?;
        let expected = proposal.steps.iter().map(Into::into).collect();
        let mut response = pb::OperateResponse { expected, ..Default::default() };
        match &request {
            Request::Drain { machines, .. } => self.set_cordon(machines, true).await?,
            _ if proposal.steps.iter().all(|step| step.stage == Stage::Skipped) => {
                return Ok(response);
            }
            _ => {}
        }
        let created = fleet_registry::now();
        let (nonce, planned) = (Nonce(fastrand::u64(..)), proposal.steps.len() as u32);
        let operation =
            Operation { request, pace, nonce, created, planned, cancelled: false, outcome: None };
        for _ in 0..ROUNDS {
            let records = registry.read(&Scope::Operations).await?;
            // A write that seemed to fail may have been our own, repeated after a timeout.
            let mut stored =
                records.operations().find(|(_, other)| other.nonce == nonce).map(|(id, _)| id);
            if stored.is_none() {
                if let Some(id) = under_way(&records, &operation.request)? {
                    return Ok(pb::OperateResponse {
                        id: id.0,
                        already_under_way: true,
                        expected: Vec::new(),
                    });
                }
                stored = registry.add_operation(&records, &operation, &proposal.queue()).await?;
            }
            if let Some(id) = stored {
                registry.add_steps(id, &proposal.queue()).await?;
                self.note([Event::new(format!("began operation {id}: {}", operation.request))])
                    .await;
                response.id = id.0;
                return Ok(response);
            }
        }
        Err(ApiError::Conflict("others keep starting operations; try again".into()))
    }

    pub(crate) async fn operations(&self) -> Result<pb::ListOperationsResponse, ApiError> {
        let records = self.registry().await?.read(&Scope::Operations).await?;
        let operations =
            records.operations().map(|(id, operation)| state(id, operation, &records.steps(id)));
        Ok(pb::ListOperationsResponse {
            operations: operations.collect(),
            unreadable: records.damage(),
        })
    }

    pub(crate) async fn cancel(&self, id: OperationId) -> Result<(), ApiError> {
        let registry = self.registry().await?;
        for _ in 0..ROUNDS {
            let records = registry.read(&Scope::Operation(id)).await?;
            match records.operation(id) {
                Ok(None) => return Err(unknown(id)),
                Ok(Some(Operation { cancelled: true, .. })) => return Ok(()),
                Ok(Some(Operation { outcome: Some(outcome), .. })) => {
                    return Err(ApiError::Conflict(format!(
                        "operation {id} has already ended: {}",
                        outcome.verdict
                    )));
                }
                _ if registry.cancel_operation(&records, id).await?.is_stored() => {
                    self.note([Event::new(format!("cancelled operation {id}"))]).await;
                    return Ok(());
                }
                _ => {}
            }
        }
        Err(ApiError::Conflict(format!("operation {id} keeps changing; try again")))
    }

    pub(crate) async fn follow_operation(
        &self,
        id: OperationId,
    ) -> Result<impl Stream<Item = Result<pb::OperationState, ApiError>> + use<>, ApiError> {
        let mirror = self.registry().await?.watch_cache(Scope::Operation(id));
        let following = Following { mirror, id, told: Steps::new(), has_ended: false };
        let states = stream::try_unfold(following, |mut following| async {
            Ok(following.next().await?.map(|state| (state, following)))
        });
        Ok(states.into_stream())
    }
}

/// Planning a large cluster must not hold up the daemon's other work.
pub(crate) async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| ApiError::Internal(error.to_string()))?
}

/// The running operation that has the same request. It fails if one stands in the request's way.
fn under_way(records: &Records, request: &Request) -> Result<Option<OperationId>, ApiError> {
    for (id, other) in records.running_operations() {
        let clashes = match (request, &other.request) {
            // One whose steps were never all stored will not get anywhere.
            _ if *request == other.request
                && !other.cancelled
                && records.steps(id).len() >= other.planned as usize =>
            {
                return Ok(Some(id));
            }
            (Request::Drain { machines, .. }, Request::Drain { machines: others, .. }) => {
                !machines.is_disjoint(others)
            }
            (Request::Rebalance { .. }, _) => true,
            _ => false,
        };
        if clashes {
            return Err(ApiError::Conflict(format!(
                "operation {id} ({}) is under way; wait with `fleetctl operation {id} --follow`, or `fleetctl cancel {id}`",
                other.request
            )));
        }
    }
    Ok(None)
}

fn unknown(id: OperationId) -> ApiError {
    ApiError::NotFound(format!("there is no operation {id}; see `fleetctl list-operations`"))
}

pub(crate) fn state(id: OperationId, operation: &Operation, steps: &Steps) -> pb::OperationState {
    let steps = steps.iter().map(|(index, step)| (*index, step.into())).collect();
    pb::OperationState { id: id.0, operation: Some(operation.into()), steps }
}

struct Following {
    mirror: WatchCache,
    id: OperationId,
    told: Steps,
    has_ended: bool,
}

impl Following {
    async fn next(&mut self) -> Result<Option<pb::OperationState>, ApiError> {
        if self.has_ended {
            return Ok(None);
        }
        while let Err(error) = self.mirror.advance().await {
            if !matches!(error, Error::WatchEnded(_)) {
                return Err(error.into());
            }
        }
        let records = &*self.mirror.records();
        let operation = records.operation(self.id)?.ok_or_else(|| unknown(self.id))?;
        let mut news = records.steps(self.id);
        news.retain(|index, step| self.told.get(index) != Some(step));
        let state = state(self.id, operation, &news);
        self.told.extend(news);
        self.has_ended = operation.outcome.is_some();
        Ok(Some(state))
    }
}
