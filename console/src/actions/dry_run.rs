//! Says what an action would do, and which call does it.
//!
//! Rollouts are drafted by the API. Moves are planned here on a snapshot, by the real scheduler, as
//! `fleetctl --dry-run` does.

use fleet_client::plan::Plan;
use fleet_client::{Client, decode};
use fleet_model::stack::{RevisionId, Stack, StackName};
use fleet_model::{
    Availability, Cluster, Destination, MachineId, Request, Snapshot, Stage, Step, UnitName,
    find_machine,
};
use fleet_proto::v1::control_rollout_request::Control;
use fleet_proto::v1::roll_request::{self, Order};
use fleet_proto::v1::{RollRequest, SearchUnitsRequest};
use fleet_scheduler::effects::{Allocation, Effects, allocations};
use fleet_scheduler::rollout;
use maud::{Markup, html};

use super::action::Action;
use crate::error::Error;
use crate::widgets::{self, Subject, steps_list};

pub(super) struct DryRun {
    /// What the action is about, as the viewer knows it.
    pub subject: String,
    /// It has nothing that changes by itself, such as progress, or it could never be confirmed.
    pub effects: Markup,
    /// There is none if there is nothing to do.
    pub call: Option<Call>,
}

/// The one call of the API that takes an action.
pub(super) enum Call {
    Control(StackName, Control),
    Roll(Box<RollRequest>),
    Operate(Request),
    Uncordon(MachineId),
    Run(UnitName),
}

pub(super) async fn dry_run(client: &Client, action: &Action) -> Result<DryRun, Error> {
    match action {
        Action::Control(stack, control) => steer(client, stack, *control).await,
        Action::Undo(stack, to) => undo(client, stack, *to).await,
        Action::Restart(unit) => {
            let order = Order::Restart(roll_request::Restart { units: vec![unit.to_string()] });
            roll(client, unit.to_string(), request_for(order)).await
        }
        Action::Scale(template, count) => {
            let scale = roll_request::Scale {
                template: template.to_string(),
                count: *count,
                ..Default::default()
            };
            roll(client, format!("{template} to {count}"), request_for(Order::Scale(scale))).await
        }
        Action::Move(unit, to) => {
            let (unit, to) = (unit.clone(), to.clone());
            on_snapshot(client, move |cluster| move_unit(cluster, unit, to.as_deref())).await
        }
        Action::Drain(machine) => {
            let machine = machine.clone();
            on_snapshot(client, move |cluster| drain(cluster, machine)).await
        }
        Action::Uncordon(machine) => {
            let machine = machine.clone();
            on_snapshot(client, move |cluster| Ok(uncordon(cluster, machine))).await
        }
        Action::Run(job) => run(client, job).await,
    }
}

fn request_for(order: Order) -> RollRequest {
    RollRequest { order: Some(order), ..RollRequest::default() }
}

async fn find_stack(client: &Client, name: &StackName) -> Result<Stack, Error> {
    let mut stacks = decode::stacks(client.list_stacks(Some(name)).await?.stacks)?;
    stacks.remove(name).ok_or_else(|| Error::NotFound(format!("There is no stack {name}.")))
}

async fn steer(client: &Client, name: &StackName, control: Control) -> Result<DryRun, Error> {
    let stack = find_stack(client, name).await?;
    let plan = client.revision(name, stack.rollout.revision).await?;
    let is_going_back = stack.rollout.back;
    let (decision, sentence) = match control {
        Control::Promote => (rollout::Control::Promote, "The other instances follow the canaries."),
        Control::Pause => {
            (rollout::Control::Pause, "No more instances begin. Those in flight are still watched.")
        }
        Control::Resume | Control::Reverse if is_going_back => {
            (rollout::Control::Resume, "It goes on putting back what it has changed.")
        }
        Control::Reverse => {
            (rollout::Control::Reverse, "All that it has changed so far is put back.")
        }
        Control::Resume | Control::Unspecified => {
            (rollout::Control::Resume, "It goes on, and tries again what had failed.")
        }
    };
    let after =
        rollout::control(name, &stack, Some(&plan.revision), decision).map_err(Error::refused)?;
    let effects = html! {
        p { (sentence) }
        p.muted { "Revision " (stack.rollout.revision) " is about these changes:" }
        (widgets::plan(&plan))
    };
    let call = (after != stack).then(|| Call::Control(name.clone(), control));
    Ok(DryRun { subject: format!("revision {} of {name}", stack.rollout.revision), effects, call })
}

/// Reverses the rollout that is under way, or else starts one to an earlier revision.
async fn undo(client: &Client, name: &StackName, to: Option<RevisionId>) -> Result<DryRun, Error> {
    if to.is_none() && find_stack(client, name).await?.rollout.state.is_open() {
        return steer(client, name, Control::Reverse).await;
    }
    let order = Order::Undo(roll_request::Undo { name: name.to_string(), to: to.map(|id| id.0) });
    let subject = to.map_or(name.to_string(), |id| format!("{name} to revision {id}"));
    roll(client, subject, RollRequest { supersede: to.is_some(), ..request_for(order) }).await
}

async fn roll(client: &Client, subject: String, request: RollRequest) -> Result<DryRun, Error> {
    let response = client.roll(RollRequest { dry_run: true, ..request.clone() }).await?;
    let has_work = response.rollout.is_some();
    let restarts = matches!(request.order, Some(Order::Restart(_)));
    // Warnings are left out, as those about a unit that keeps crashing change from moment to moment.
    let plan = Plan { restarts, ..Plan::decode(response)? };
    if has_work && !request.supersede {
        require_no_open_rollout(client, &plan.name).await?;
    }
    Ok(DryRun {
        subject,
        effects: widgets::plan(&plan),
        call: has_work.then(|| Call::Roll(request.into())),
    })
}

/// The API drafts a dry run beside an open rollout, but would refuse the rollout itself.
async fn require_no_open_rollout(client: &Client, name: &StackName) -> Result<(), Error> {
    let stacks = decode::stacks(client.list_stacks(None).await?.stacks)?;
    match stacks.get(name).map(|stack| &stack.rollout).filter(|it| it.state.is_open()) {
        Some(rollout) => Err(Error::Refused(format!(
            "Revision {} of {name} is {}. Finish or undo it first.",
            rollout.revision,
            rollout.status()
        ))),
        None => Ok(()),
    }
}

async fn run(client: &Client, job: &UnitName) -> Result<DryRun, Error> {
    let jobs = client.list_jobs().await?.jobs;
    let entry = jobs.iter().find(|entry| entry.name == job.as_str());
    let entry = entry.ok_or_else(|| Error::NotFound(format!("There is no job {job}.")))?;
    if entry.active.is_some() {
        return Err(Error::Refused(format!("{job} cannot run twice at once, and has a run now.")));
    }
    let filter = Some(Subject::units(job).filter());
    let rows = client
        .search_units(SearchUnitsRequest { filter, limit: 1, ..Default::default() })
        .await?
        .rows;
    let hostname = rows.first().map(|row| row.hostname.as_str()).filter(|it| !it.is_empty());
    let effects = html! {
        p { (job) " runs once, now, on " (hostname.unwrap_or("the machine that the scheduler gives it")) "." }
        @if let Some(last) = &entry.last { p { "Its last run was number " (last.number) "." } }
    };
    Ok(DryRun { subject: job.to_string(), effects, call: Some(Call::Run(job.clone())) })
}

/// Planning a large cluster must not hold up the daemon's other tasks.
async fn on_snapshot(
    client: &Client,
    plan: impl FnOnce(Cluster) -> Result<DryRun, Error> + Send + 'static,
) -> Result<DryRun, Error> {
    let response = client.snapshot().await?;
    let planning = tokio::task::spawn_blocking(move || {
        let dry_run = plan(Snapshot::parse(&response.json).map_err(Error::refused)?.cluster)?;
        let effects = html! { (widgets::damage(&response.unreadable)) (dry_run.effects) };
        Ok(DryRun { effects, ..dry_run })
    });
    planning.await?
}

fn move_unit(cluster: Cluster, unit: UnitName, to: Option<&str>) -> Result<DryRun, Error> {
    let machines =
        cluster.machines.values().map(|machine| (&machine.id, machine.hostname.as_str()));
    let to =
        to.map(|word| find_machine(word, machines).cloned()).transpose().map_err(Error::refused)?;
    let request = Request::Move {
        units: [unit.clone()].into(),
        to: to.map_or(Destination::Elsewhere, Destination::Machine),
        exclude: Default::default(),
        leave_data: false,
    };
    operate(cluster, unit.to_string(), request)
}

fn drain(cluster: Cluster, machine: MachineId) -> Result<DryRun, Error> {
    let subject = hostname(&cluster, &machine);
    operate(cluster, subject, Request::Drain { machines: [machine].into(), force: false })
}

fn operate(cluster: Cluster, subject: String, request: Request) -> Result<DryRun, Error> {
    let before = allocations(&cluster);
    let proposal = fleet_scheduler::propose(cluster, &request).map_err(Error::refused)?;
    let (steps, after) = (proposal.steps, proposal.cluster);
    let is_drain = matches!(request, Request::Drain { .. });
    let (failures, others): (Vec<_>, Vec<_>) =
        steps.iter().partition(|it| it.stage == Stage::Failed);
    let effects = html! {
        @for step in &failures { p.banner.bad { (describe_step(&after, step)) } }
        @if is_drain { p { (subject) " is cordoned, and takes no units until it is uncordoned." } }
        (steps_list(others.iter().map(|step| describe_step(&after, step)).collect()))
        (side_effects(&after, &Effects::since(&before, &after).apart_from(&steps)))
    };
    let has_work = is_drain || steps.iter().any(|step| step.stage == Stage::Moved);
    Ok(DryRun { subject, effects, call: has_work.then_some(Call::Operate(request)) })
}

fn uncordon(mut cluster: Cluster, id: MachineId) -> DryRun {
    let before = allocations(&cluster);
    if let Some(machine) = cluster.machines.get_mut(&id) {
        machine.availability = Availability::Open;
    }
    let after = fleet_scheduler::settle(cluster);
    let subject = hostname(&after, &id);
    let effects = html! {
        p { (subject) " takes units again. Those that have moved away stay where they are." }
        (side_effects(&after, &Effects::since(&before, &after)))
    };
    DryRun { subject, effects, call: Some(Call::Uncordon(id)) }
}

fn describe_step(cluster: &Cluster, step: &Step) -> String {
    let units = step.units.iter().map(UnitName::as_str).collect::<Vec<_>>().join(", ");
    let from = hostname(cluster, &step.from);
    match (step.stage, &step.to) {
        (Stage::Moved, Some(to)) => {
            format!("Move {units} from {from} to {}", hostname(cluster, to))
        }
        (Stage::Stopped, _) => format!("Stop {units} on {from}: {}", step.detail),
        (Stage::Failed, _) => format!("{units} cannot move from {from}: {}", step.detail),
        _ => format!("Skip {units}: {}", step.detail),
    }
}

fn side_effects(cluster: &Cluster, effects: &Effects) -> Markup {
    let line = |verb, place, Allocation { unit, machine }: &_| {
        format!("{verb} {unit} {place} {}", hostname(cluster, machine))
    };
    let removed = effects.removed.iter().map(|it| line("Take", "off", it));
    steps_list(removed.chain(effects.added.iter().map(|it| line("Put", "on", it))).collect())
}

fn hostname(cluster: &Cluster, id: &MachineId) -> String {
    cluster.machines.get(id).map_or(id.short().into(), |machine| machine.hostname.clone())
}
