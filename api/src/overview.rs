//! The whole cluster at a glance. Its records are followed only while a client is looking.

use std::time::{Duration, Instant};

use fleet_model::Rights;
use fleet_proto::v1 as pb;
use fleet_registry::{Records, Scope, Subscription};
use futures_util::{Stream, stream};

use crate::access::Caller;
use crate::blocking::run_blocking;
use crate::error::ApiError;
use crate::machines::list_machines_with_reserved;
use crate::operations::describe_operation;
use crate::service::Service;
use crate::stacks::list_stacks_in;
use crate::units::unit_rows;

/// The shortest pause between two overviews.
const MIN_PAUSE: Duration = Duration::from_secs(1);
/// The pause is this many times as long as the last overview took to make. So a page that is left
/// open on a large cluster takes at most a fifth of a core.
const PAUSE_FACTOR: u32 = 4;

impl Service {
    pub(crate) async fn follow_overview(
        &self,
    ) -> Result<impl Stream<Item = Result<pb::Overview, ApiError>> + use<>, ApiError> {
        self.check_joined().await?;
        let subscription = self.subscribe(Scope::Everything);
        let follower = OverviewFollower {
            subscription,
            rights: Caller::current().rights,
            pause: Duration::ZERO,
        };
        Ok(stream::try_unfold(follower, |mut follower| async move {
            tokio::time::sleep(follower.pause).await;
            follower.subscription.next().await?;
            run_blocking(move || {
                let overview = follower.make_overview();
                Ok(Some((overview, follower)))
            })
            .await
        }))
    }
}

/// The state of one client's stream.
struct OverviewFollower {
    subscription: Subscription,
    rights: Rights,
    /// How long to wait before the next overview.
    pause: Duration,
}

impl OverviewFollower {
    fn make_overview(&mut self) -> pb::Overview {
        let started = Instant::now();
        let overview = overview(self.subscription.records(), &self.rights);
        self.pause = MIN_PAUSE.max(started.elapsed() * PAUSE_FACTOR);
        overview
    }
}

fn overview(records: &mut Records, rights: &Rights) -> pb::Overview {
    // This comes first, because it leaves every unit's options parsed for the rows.
    let machines = list_machines_with_reserved(records);
    let operations = records
        .running_operations()
        .map(|(id, operation)| describe_operation(id, operation, &records.steps(id)));
    pb::Overview {
        machines: Some(machines),
        rows: unit_rows(records),
        stacks: Some(list_stacks_in(records, None, rights)),
        operations: operations.collect(),
    }
}
