//! The first page: what is wrong, then what is under way, and then the cluster in figures.

use fleet_client::decode::{self, StackStatus};
use fleet_model::Run;
use fleet_model::stack::State;
use fleet_proto::v1::list_jobs_response::Entry as JobEntry;
use fleet_proto::v1::machine::Availability;
use fleet_proto::v1::overview::Row;
use fleet_proto::v1::{ListMachinesResponse, SearchUnitsRequest, SearchUnitsResponse};
use maud::{Markup, html};

use super::rollout;
use crate::error::Error;
use crate::links;
use crate::page::Page;
use crate::viewer::Viewer;
use crate::widgets::{
    Subject, badge, damage, empty, events_panel, header, machine_link, operations_panel, panel,
};

/// Of each kind, this many are named. A link leads to the rest.
const MOST_NAMED: usize = 8;

/// One thing that someone must see to.
struct Concern {
    state: String,
    subject: Markup,
    reason: String,
}

/// The concerns of one kind.
struct Concerns {
    named: Vec<Concern>,
    count: usize,
    /// The page that lists them all.
    list: &'static str,
}

impl Concerns {
    fn of(all: impl Iterator<Item = Concern>, list: &'static str) -> Self {
        let mut named: Vec<_> = all.collect();
        let count = named.len();
        named.truncate(MOST_NAMED);
        Self { named, count, list }
    }
}

pub(crate) async fn show(viewer: Viewer) -> Result<Page, Error> {
    let client = &viewer.client;
    let stuck = SearchUnitsRequest { stuck: true, limit: 1000, ..Default::default() };
    let (units, machines, stacks, jobs) = tokio::try_join!(
        client.search_units(stuck),
        client.list_machines(),
        client.list_stacks(None),
        client.list_jobs(),
    )?;
    let stacks: Vec<_> = StackStatus::all(&decode::stacks(stacks.stacks)?).collect();
    let concerns = [
        of_machines(&machines),
        of_stacks(&stacks),
        of_units(&units, &jobs.jobs),
        Concerns::of(jobs.jobs.iter().filter_map(of_job), "jobs"),
    ];
    let open: Vec<_> = stacks.iter().filter(|it| it.stack.rollout.state.is_open()).collect();

    let body = html! {
        (header("", "Overview", None, html! {}))
        (damage(&units.unreadable))
        (attention(&concerns))
        div id="cluster-checks" data-keep data-include="checks?cluster=true" {}
        (figures(&machines, &units, &stacks, &jobs.jobs))
        @if !open.is_empty() {
            (panel("rollouts", "Rollouts under way", html! {
                @for status in open.iter().take(MOST_NAMED) { (rollout::card(&viewer, status)) }
            }))
        }
        (operations_panel(&viewer, |it| it.operation.outcome.is_none()).await?)
        (events_panel(&Subject::default()))
    };
    Ok(Page::new("Overview", body))
}

fn attention(concerns: &[Concerns]) -> Markup {
    let count: usize = concerns.iter().map(|it| it.count).sum();
    let content = html! {
        @if count == 0 { (empty("No machine, unit, rollout or job needs attention.")) }
        ul.concerns {
            @for kind in concerns {
                @for Concern { state, subject, reason } in &kind.named {
                    li { (badge(state)) span.name { (subject) } span.reason { (reason) } }
                }
                @if kind.count > kind.named.len() {
                    li.more { a href=(kind.list) { "and " (kind.count - kind.named.len()) " more " (kind.list) } }
                }
            }
        }
    };
    let title = html! { "Needs attention" span.count.bad[count > 0] { (count) } };
    panel("attention", title, content)
}

fn of_machines(listing: &ListMachinesResponse) -> Concerns {
    let concern = |state: &str, id: &String, reason: &str| {
        let alive = listing.machines.iter().find(|machine| machine.id == *id);
        let subject = machine_link(id, alive.map_or("", |machine| &machine.hostname));
        Concern { state: state.into(), subject, reason: reason.into() }
    };
    let troubled = listing.troubles.iter().map(|(id, why)| concern("trouble", id, why));
    let awaited = listing.awaited.iter().map(|id| concern("away", id, "its units are held for it"));
    let absent = listing.absent.iter().filter(|id| !listing.awaited.contains(id));
    let absent = absent.map(|id| concern("away", id, "it has joined, but is not alive"));
    Concerns::of(troubled.chain(awaited).chain(absent), "machines")
}

fn of_stacks(stacks: &[StackStatus]) -> Concerns {
    let concerns = stacks.iter().filter_map(|status| {
        let rollout = &status.stack.rollout;
        let reason = match rollout.state {
            State::Rolling if rollout.awaits_promotion() => {
                format!("the canaries of revision {} have passed", rollout.revision)
            }
            State::Stalled => status.detail(),
            _ => status.stack.follow_error.clone()?,
        };
        let subject = html! { a href=(links::stack(&status.name)) { (status.name) } };
        Some(Concern { state: rollout.detailed_status().into(), subject, reason })
    });
    Concerns::of(concerns, "stacks")
}

/// A job whose run has failed is named once, as a job.
fn of_units(units: &SearchUnitsResponse, jobs: &[JobEntry]) -> Concerns {
    let is_named_as_job = |row: &&Row| {
        row.state == "failed"
            && jobs.iter().any(|job| job.name == row.unit && !job.problem.is_empty())
    };
    let concerns = units.rows.iter().filter(|row| !is_named_as_job(row)).map(|row| Concern {
        state: row.state.clone(),
        subject: html! {
            a href=(links::unit(&row.unit)) { (row.unit) }
            @if !row.machine.is_empty() { span.muted { " on " (machine_link(&row.machine, &row.hostname)) } }
        },
        reason: row.detail.clone(),
    });
    let listed = Concerns::of(concerns, "units");
    Concerns { count: listed.count + units.total as usize - units.rows.len(), ..listed }
}

fn of_job(job: &JobEntry) -> Option<Concern> {
    let last_end = || Run::try_from(job.last.clone()?).ok()?.end;
    let reason = match job.problem.as_str() {
        "" => return None,
        "overdue" => "a run should have begun by now".into(),
        _ => last_end().map(|end| end.detail).unwrap_or_default(),
    };
    let subject = html! { a href=(links::job(&job.name)) { (job.name) } };
    Some(Concern { state: job.problem.clone(), subject, reason })
}

fn figures(
    machines: &ListMachinesResponse,
    units: &SearchUnitsResponse,
    stacks: &[StackStatus],
    jobs: &[JobEntry],
) -> Markup {
    let tile = |address: &str, figure: usize, label: &str, detail: String| {
        html! { a.tile href=(address) { span { (label) } strong { (figure) } span.muted { (detail) } } }
    };
    let closed =
        machines.machines.iter().filter(|it| it.availability() != Availability::Open).count();
    let running = units.states.get("running").copied().unwrap_or_default();
    let declared = stacks.iter().filter(|it| it.name.is_declared());
    let rolling = declared.clone().filter(|it| it.stack.rollout.state.is_open()).count();
    let active = jobs.iter().filter(|job| job.active.is_some()).count();
    html! {
        div.tiles {
            (tile("machines", machines.machines.len(), "Machines alive", format!("{closed} cordoned")))
            (tile("units", units.states.values().sum::<u32>() as usize, "Units", format!("{running} running")))
            (tile("stacks", declared.count(), "Stacks", format!("{rolling} in a rollout")))
            (tile("jobs", jobs.len(), "Jobs", format!("{active} with a run now")))
        }
    }
}
