//! Following units to a state, from a watch that lasts as long as the client waits.

use std::collections::BTreeMap;

use fleet_model::{
    DesiredState, Location, MachineId, Phase, RefusalKind, Unit, UnitName, UnitStatus, WaitReason,
};
use fleet_proto::v1::progress::Stage;
use fleet_proto::v1::{self as pb, Progress};
use fleet_registry::{Error, Records, Scope, WatchCache};
use futures_util::{Stream, TryStreamExt, stream};

use crate::Service;
use crate::error::ApiError;
use crate::service::{machine_ref, parse_names, parse_state};

struct Following {
    mirror: WatchCache,
    target: DesiredState,
    /// The units that are not done, each with what the client was last told.
    open: BTreeMap<UnitName, Option<Progress>>,
}

impl Service {
    pub(crate) async fn follow(
        &self,
        request: pb::FollowRequest,
    ) -> Result<impl Stream<Item = Result<Progress, ApiError>> + use<>, ApiError> {
        let names = parse_names(&request.names)?;
        let target = parse_state(request.state())?;
        let registry = self.registry().await?;
        let open = names.iter().map(|name| (name.clone(), None)).collect();
        let anywhere = target != DesiredState::Launched || {
            let records = registry.read(&Scope::Units(names.clone())).await?;
            names.iter().any(|name| records.rank(name).is_some())
        };
        let scope = if anywhere { Scope::UnitsAnywhere(names) } else { Scope::Units(names) };
        let following = Following { mirror: registry.watch_cache(scope), target, open };
        let batches = stream::try_unfold(following, |mut following| async {
            let news = following.next().await?;
            Ok::<_, ApiError>(news.map(|news| (stream::iter(news.into_iter().map(Ok)), following)))
        });
        Ok(batches.try_flatten())
    }
}

impl Following {
    async fn next(&mut self) -> Result<Option<Vec<Progress>>, ApiError> {
        if self.open.is_empty() {
            return Ok(None);
        }
        let mut news = Vec::new();
        match self.mirror.advance().await {
            Err(Error::WatchEnded(_)) => return Ok(Some(news)),
            outcome => outcome?,
        };
        let records = &*self.mirror.records();
        self.open.retain(|name, told| {
            let progress =
                Progress { name: name.to_string(), ..assess(records, name, self.target) };
            let open =
                matches!(progress.stage(), Stage::Pending | Stage::Unplaced | Stage::Unhealthy);
            if told.as_ref() != Some(&progress) {
                news.push(told.insert(progress).clone());
            }
            open
        });
        Ok(Some(news))
    }
}

fn at(stage: Stage, detail: impl Into<String>) -> Progress {
    Progress { stage: stage.into(), detail: detail.into(), ..Progress::default() }
}

fn on(records: &Records, machine: &MachineId, progress: Progress) -> Progress {
    Progress { machine: Some(machine_ref(records, machine)), ..progress }
}

fn assess(records: &Records, name: &UnitName, target: DesiredState) -> Progress {
    let unit = match records.unit(name) {
        Ok(unit) => unit,
        Err(error) => return at(Stage::Failed, error.to_string()),
    };
    match unit {
        Some(Unit { intent, .. }) if intent.state != target => {
            at(Stage::Failed, format!("another command has since made it {}", intent.state))
        }
        _ if target == DesiredState::Inactive => withdrawal(records, name),
        None => at(Stage::Failed, "it has since been destroyed"),
        Some(unit) if unit.spec.placement.global => global(records, &unit),
        Some(unit) => regular(records, &unit),
    }
}

fn withdrawal(records: &Records, name: &UnitName) -> Progress {
    let holders = records.statuses_of(name).filter(|(_, status)| status.installed.is_some());
    // A machine that may yet stop it is worth waiting for before a failure ends the wait.
    match holders.min_by_key(|(_, status)| status.is_stuck()) {
        Some((machine, status)) if status.is_stuck() => {
            on(records, machine, at(Stage::Failed, &status.detail))
        }
        Some((machine, status)) => on(records, machine, at(Stage::Pending, status.to_string())),
        None if is_withdrawn(records, name) => at(Stage::Reached, ""),
        None => at(Stage::Pending, NO_ENGINE),
    }
}

/// A stateful unit keeps a placement, which says where its data is.
fn is_withdrawn(records: &Records, name: &UnitName) -> bool {
    records
        .placement(name)
        .is_none_or(|placement| placement.site == Location::Nowhere(WaitReason::Unloaded))
}

const NO_ENGINE: &str =
    "no engine has answered; at least one daemon must run without disable_engine";

fn answer<'a>(records: &'a Records, unit: &Unit, machine: &MachineId) -> Option<&'a UnitStatus> {
    records.status(&unit.spec.name, machine).filter(|status| status.request == unit.intent.request)
}

fn regular(records: &Records, unit: &Unit) -> Progress {
    let placement = records.placement(&unit.spec.name);
    let Some(placement) = placement.filter(|placement| placement.request == unit.intent.request)
    else {
        return at(Stage::Pending, NO_ENGINE);
    };
    let elsewhere = |&(id, status): &(&MachineId, &UnitStatus)| {
        Some(id) != placement.machine() && status.installed.is_some()
    };
    // A unit that may not overlap is not started until its old copy has gone.
    let is_held_back = !unit.spec.may_overlap()
        && placement.machine().is_some_and(|home| answer(records, unit, home).is_none());
    if (unit.intent.state == DesiredState::Loaded || is_held_back)
        && let Some((machine, status)) = records.statuses_of(&unit.spec.name).find(elsewhere)
    {
        return on(records, machine, at(Stage::Pending, status.to_string()));
    }
    let machine = match &placement.site {
        Location::Nowhere(WaitReason::NameTaken) => return at(Stage::Failed, &placement.reason),
        Location::Nowhere(_) => return at(Stage::Unplaced, &placement.reason),
        Location::On(machine) => machine,
    };
    let refusals = placement.refused_by.iter().map(|(id, why)| refusal(id, &why.detail)).collect();
    Progress { refusals, ..copy_on(records, unit, machine) }
}

/// How far one machine has got with the unit.
fn copy_on(records: &Records, unit: &Unit, machine: &MachineId) -> Progress {
    let progress = match answer(records, unit, machine) {
        // Naming no machine says that none is known to be at work.
        None => return at(Stage::Pending, format!("machine {} has not answered", machine.short())),
        Some(status) => match status.phase {
            _ if status.is_ready() || status.is_failed_run => at(Stage::Reached, ""),
            Phase::Failed => at(Stage::Failed, &status.detail),
            Phase::Unhealthy => at(Stage::Unhealthy, &status.detail),
            Phase::Refused(RefusalKind::NotAdmitted) => at(Stage::Unplaced, status.to_string()),
            _ => at(Stage::Pending, status.to_string()),
        },
    };
    on(records, machine, progress)
}

/// A global is done when every machine that admits it is, and has failed if it has on any.
fn global(records: &Records, unit: &Unit) -> Progress {
    let suitable: Vec<_> = records.machines().filter(|m| m.suits(&unit.spec).is_ok()).collect();
    let (mut refusals, mut copies) = (Vec::new(), Vec::new());
    if suitable.is_empty() {
        refusals.push("no live machine that is not drained matches its MachineMetadata".into());
    }
    for id in suitable.iter().map(|machine| &machine.id) {
        match answer(records, unit, id).map(|status| (status.phase, &status.detail)) {
            Some((Phase::Refused(RefusalKind::NotAdmitted), why)) => {
                refusals.push(refusal(id, why))
            }
            Some((Phase::Refused(RefusalKind::NameTaken), why)) => {
                copies.push(on(records, id, at(Stage::Failed, why)));
            }
            _ => copies.push(copy_on(records, unit, id)),
        }
    }
    // The client's patience depends on the stage, so the one that it has most for comes first.
    let urgency = |copy: &&Progress| match copy.stage() {
        Stage::Pending if copy.machine.is_some() => 0,
        Stage::Unhealthy => 1,
        Stage::Pending => 2,
        Stage::Failed => 3,
        _ => 4,
    };
    let worst = copies.iter().min_by_key(urgency).filter(|copy| copy.stage() != Stage::Reached);
    let summary = worst.cloned().unwrap_or_else(|| at(Stage::Reached, ""));
    // To list the others in every message would cost the square of the cluster's size.
    if !matches!(summary.stage(), Stage::Reached | Stage::Failed) {
        copies.retain(|copy| copy.stage() == Stage::Failed);
    }
    Progress { refusals, copies, ..summary }
}

fn refusal(machine: &MachineId, why: &str) -> String {
    format!("not on {}: {why}", machine.short())
}
