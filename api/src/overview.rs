//! The whole cluster at a glance. It is mirrored only while someone is looking.

use std::time::{Duration, Instant};

use fleet_model::{DesiredState, MachineId, Unit, UnitName, UnitStatus};
use fleet_proto::v1::{self as pb, overview::Row};
use fleet_registry::{Error, Records, Scope};
use fleet_scheduler::monitor::UNPLACED;
use futures_util::{Stream, stream};

use crate::error::ApiError;
use crate::listing::machines_in;
use crate::operations::{self, aside};
use crate::{Service, stacks};

const LEAST_PAUSE: Duration = Duration::from_secs(1);
/// A page that is left open on a large cluster takes at most a fifth of a core.
const PAUSE_PER_WORK: u32 = 4;

fn rows_of(records: &Records, name: &UnitName) -> Vec<Row> {
    let stack = records.ownership(name).owner.map(|owner| owner.to_string()).unwrap_or_default();
    let row = |machine: Option<&MachineId>, state: &str, detail: &str, stuck| Row {
        unit: name.to_string(),
        machine: machine.map(ToString::to_string).unwrap_or_default(),
        state: state.into(),
        detail: detail.into(),
        stack: stack.clone(),
        stuck,
    };
    let reported = |(machine, status): (_, &UnitStatus)| {
        row(Some(machine), status.phase.word(), &status.detail, status.phase.is_bad())
    };
    let mut rows: Vec<_> = records.statuses_of(name).map(reported).collect();
    match (records.unit(name), records.placement(name)) {
        (Err(error), _) => rows.push(row(None, "failed", &error.to_string(), true)),
        (Ok(None), _) => {}
        (Ok(Some(Unit { intent, .. })), _) if intent.state == DesiredState::Inactive => rows
            .extend(
                (rows.is_empty() && !name.is_template()).then(|| row(None, "inactive", "", false)),
            ),
        (Ok(Some(unit)), _) if unit.spec.placement.global => rows.extend(
            rows.is_empty().then(|| row(None, UNPLACED, "no machine has taken this global", true)),
        ),
        (_, None) => rows.push(row(None, "pending", "no engine has planned for it yet", false)),
        (_, Some(placement)) => match placement.machine() {
            None => rows.push(row(None, UNPLACED, &placement.reason, true)),
            home @ Some(id) => rows.extend(
                records
                    .status(name, id)
                    .is_none()
                    .then(|| row(home, "pending", "its machine has not answered", false)),
            ),
        },
    }
    rows
}

/// With the units that machines have and the cluster has not.
pub(crate) fn rows(records: &Records) -> Vec<Row> {
    let names: std::collections::BTreeSet<_> =
        records.unit_names().chain(records.statuses().map(|(name, ..)| name)).collect();
    names.into_iter().flat_map(|name| rows_of(records, name)).collect()
}

fn overview(records: &mut Records) -> pb::Overview {
    // This comes first, as it leaves every unit's options read for the rows.
    let machines = Some(machines_in(records, true));
    let operations = records
        .running_operations()
        .map(|(id, operation)| operations::state(id, operation, &records.steps(id)));
    pb::Overview {
        machines,
        rows: rows(records),
        stacks: Some(stacks::listing(records, None)),
        operations: operations.collect(),
    }
}

impl Service {
    pub(crate) async fn follow_overview(
        &self,
    ) -> Result<impl Stream<Item = Result<pb::Overview, ApiError>> + use<>, ApiError> {
        let mirror = self.registry().await?.watch_cache(Scope::Everything);
        Ok(stream::try_unfold((mirror, Duration::ZERO), |(mut mirror, pause)| async move {
            tokio::time::sleep(pause).await;
            while let Err(error) = mirror.advance().await {
                if !matches!(error, Error::WatchEnded(_)) {
                    return Err(error.into());
                }
            }
            aside(move || {
                let (began, overview) = (Instant::now(), overview(mirror.records()));
                Ok(Some((overview, (mirror, LEAST_PAUSE.max(began.elapsed() * PAUSE_PER_WORK)))))
            })
            .await
        }))
    }
}
