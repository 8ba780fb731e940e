//! The whole cluster at a glance. Its records are followed only while a client is looking.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use fleet_model::{DesiredState, MachineId, Rights, UnitName};
use fleet_proto::format_optional;
use fleet_proto::v1::{self as pb, overview::Row};
use fleet_registry::{Records, Scope, Subscription};
use fleet_scheduler::monitor::UNPLACED;
use futures_util::{Stream, stream};

use crate::access::Caller;
use crate::blocking::run_blocking;
use crate::error::ApiError;
use crate::machines::list_machines_with_reserved;
use crate::operations::describe_operation;
use crate::service::Service;
use crate::stacks::list_stacks_in;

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

/// The rows of all units, including those that machines still have and the cluster has not.
pub(crate) fn unit_rows(records: &Records) -> Vec<Row> {
    let reported = records.statuses().map(|(name, ..)| name);
    let names: BTreeSet<_> = records.unit_names().chain(reported).collect();
    names.into_iter().flat_map(|name| rows_of_unit(records, name)).collect()
}

/// A row for each machine that reports the unit, and one for what those leave unsaid.
fn rows_of_unit(records: &Records, name: &UnitName) -> Vec<Row> {
    let mut rows = Vec::new();
    for (machine, status) in records.statuses_of(name) {
        let row = row_on(machine, status.phase.word(), &status.detail);
        rows.push(Row { stuck: status.phase.is_bad(), ..row });
    }
    if let Some(row) = unreported_row(records, name, &rows) {
        rows.push(row);
    }
    let stack = format_optional(records.ownership(name).owner);
    for row in &mut rows {
        row.unit = name.to_string();
        row.stack = stack.clone();
    }
    rows
}

/// The row of a unit that is not where it should be, or that no machine has any reason to report.
fn unreported_row(records: &Records, name: &UnitName, reported: &[Row]) -> Option<Row> {
    let unit = match records.unit(name) {
        Ok(unit) => unit?,
        Err(error) => return Some(stuck_row("failed", &error.to_string())),
    };
    if unit.intent.state == DesiredState::Inactive {
        return (reported.is_empty() && !name.is_template()).then(|| row("inactive", ""));
    }
    if unit.spec.placement.global {
        return reported
            .is_empty()
            .then(|| stuck_row(UNPLACED, "no machine has taken this global"));
    }
    let Some(placement) = records.placement(name) else {
        return Some(row("pending", "no engine has planned for it yet"));
    };
    let Some(machine) = placement.machine() else {
        return Some(stuck_row(UNPLACED, &placement.reason));
    };
    let is_silent = records.status(name, machine).is_none();
    is_silent.then(|| row_on(machine, "pending", "its machine has not answered"))
}

fn row(state: &str, detail: &str) -> Row {
    Row { state: state.into(), detail: detail.into(), ..Row::default() }
}

fn row_on(machine: &MachineId, state: &str, detail: &str) -> Row {
    Row { machine: machine.to_string(), ..row(state, detail) }
}

/// A row that an operator must see to.
fn stuck_row(state: &str, detail: &str) -> Row {
    Row { stuck: true, ..row(state, detail) }
}
