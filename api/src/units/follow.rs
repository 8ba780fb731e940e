//! Streams the progress of units towards a state, for as long as the client waits.

use std::collections::{BTreeMap, BTreeSet};

use fleet_model::{DesiredState, UnitName};
use fleet_proto::v1::progress::Stage;
use fleet_proto::v1::{self as pb, Progress};
use fleet_registry::{Scope, Subscription};
use futures_util::{Stream, TryStreamExt, stream};

use super::progress::unit_progress;
use crate::convert::{parse_names, parse_state};
use crate::error::ApiError;
use crate::service::Service;

impl Service {
    /// Sends each change in the units' progress, and ends when all have reached a final stage.
    pub(crate) async fn follow(
        &self,
        request: pb::FollowRequest,
    ) -> Result<impl Stream<Item = Result<Progress, ApiError>> + use<>, ApiError> {
        let names: BTreeSet<UnitName> = parse_names(&request.names)?;
        let target = parse_state(request.state())?;
        self.check_joined().await?;
        let unfinished = names.iter().map(|name| (name.clone(), None)).collect();
        let scope = self.scope_to_follow(names, target).await?;

        let follower = UnitFollower { subscription: self.subscribe(scope), target, unfinished };
        let batches = stream::try_unfold(follower, |mut follower| async {
            if follower.unfinished.is_empty() {
                return Ok::<_, ApiError>(None);
            }
            let changes = follower.next_changes().await?;
            Ok(Some((stream::iter(changes.into_iter().map(Ok)), follower)))
        });
        Ok(batches.try_flatten())
    }

    /// A regular unit's start shows on its own machine. A global, or a unit that has to stop, takes
    /// the reports of every machine, which cost more to read.
    async fn scope_to_follow(
        &self,
        names: BTreeSet<UnitName>,
        target: DesiredState,
    ) -> Result<Scope, ApiError> {
        if target != DesiredState::Launched {
            return Ok(Scope::UnitsAnywhere(names));
        }
        let records = self.view(&Scope::Units(names.clone())).await?;
        Ok(if names.iter().any(|name| records.rank(name).is_some()) {
            Scope::UnitsAnywhere(names)
        } else if names.iter().any(|name| records.may_be_job(name)) {
            Scope::Jobs(names)
        } else {
            Scope::Units(names)
        })
    }
}

/// The state of one client's stream.
struct UnitFollower {
    subscription: Subscription,
    target: DesiredState,
    /// The units that have not reached a final stage, each with what the client was last sent.
    unfinished: BTreeMap<UnitName, Option<Progress>>,
}

impl UnitFollower {
    /// Waits for new records, and returns the progress that the client has not been sent yet.
    async fn next_changes(&mut self) -> Result<Vec<Progress>, ApiError> {
        let records = self.subscription.next().await?;
        let mut changes = Vec::new();
        self.unfinished.retain(|name, last_sent| {
            let progress = unit_progress(records, name, self.target);
            let is_unfinished =
                matches!(progress.stage(), Stage::Pending | Stage::Unplaced | Stage::Unhealthy);
            if last_sent.as_ref() != Some(&progress) {
                changes.push(progress.clone());
                *last_sent = Some(progress);
            }
            is_unfinished
        });
        Ok(changes)
    }
}
