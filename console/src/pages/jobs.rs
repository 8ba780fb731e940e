//! The list of jobs, and the page of one with its runs.

use axum::extract::{Path, Query};
use fleet_client::decode::{self, ListedRun};
use fleet_model::{Grant, Run, UnitName, WallTime};
use fleet_proto::v1::list_jobs_response::Entry;
use maud::{Markup, html};

use crate::actions::Kind;
use crate::error::Error;
use crate::links;
use crate::page::Page;
use crate::viewer::Viewer;
use crate::widgets::{
    ListQuery, Subject, badge, code, damage, empty, events_panel, header, logs_panel, machine_link,
    panel, table, time, usage_panel,
};

fn decode_run(run: &Option<fleet_proto::v1::Run>) -> Option<Run> {
    run.clone()?.try_into().ok()
}

fn state(job: &Entry) -> &str {
    match (decode_run(&job.active), decode_run(&job.last)) {
        _ if job.problem == "overdue" => &job.problem,
        (Some(active), _) => active.state(),
        _ if !job.schedule.is_empty() && !job.enabled => "suspended",
        (None, Some(last)) => last.state(),
        (None, None) => "never run",
    }
}

fn next_run(job: &Entry) -> Markup {
    html! { @if let Some(next) = job.next { (time(WallTime(next))) } }
}

pub(crate) async fn list(viewer: Viewer, Query(query): Query<ListQuery>) -> Result<Page, Error> {
    let mut listing = viewer.client.list_jobs().await?;
    listing.jobs.retain(|job| query.matches(&format!("{} {}", job.name, state(job))));
    listing.jobs.sort_by_key(|job| job.problem.is_empty());
    let rows = html! {
        @for job in query.page_of(&listing.jobs) {
            @let last_end = decode_run(&job.last).and_then(|run| run.end);
            tr {
                td.name { a href=(links::job(&job.name)) { (job.name) } }
                td { (badge(state(job))) }
                td { code { (job.schedule) } }
                td { @if let Some(end) = &last_end { (time(end.at)) } }
                td { (next_run(job)) }
                td.wide { @if let Some(end) = &last_end { (end.detail) } }
            }
        }
    };
    let body = html! {
        (header("", "Jobs", None, query.search_box("jobs", "Search jobs")))
        (damage(&listing.unreadable))
        section.panel id="jobs" {
            (table(&["Job", "State", "Schedule", "Last run", "Next run", "Reason"], rows))
            (query.pager("jobs", listing.jobs.len()))
        }
    };
    Ok(Page::new("Jobs", body))
}

pub(crate) async fn show(viewer: Viewer, Path(name): Path<String>) -> Result<Page, Error> {
    let name: UnitName = UnitName::complete(&name).parse()?;
    let client = &viewer.client;
    let (jobs, runs, units) = tokio::try_join!(
        client.list_jobs(),
        client.list_runs(Some(&name)),
        client.find_units([&name])
    )?;
    let job = jobs.jobs.iter().find(|job| job.name == name.as_str());
    let job = job.ok_or_else(|| Error::NotFound(format!("There is no job {name}.")))?;
    let owner = units.first().map_or("", |unit| &unit.stack);
    let listed = decode::runs(runs.runs)?;
    let last_output =
        listed.iter().rev().find_map(|it| Some((it.run.number, &it.run.end.as_ref()?.output)));

    let subject = Subject::units(&name);
    let buttons = html! {
        a.button href=(links::unit(&name)) { "Its unit" }
        @if viewer.may_change(owner) && job.active.is_none() { (Kind::Run.button(&name)) }
    };
    let body = html! {
        (header("Job", &name, Some(state(job)), buttons))
        (damage(&runs.unreadable))
        dl.facts {
            div { dt { "Schedule" } dd { @if job.schedule.is_empty() { "None" } @else { code { (job.schedule) } } } }
            @if job.next.is_some() { div { dt { "Next run" } dd { (next_run(job)) } } }
            @if !owner.is_empty() { div { dt { "Stack" } dd { a href=(links::stack(owner)) { (owner) } } } }
        }
        @if let Some((number, output)) = last_output.filter(|(_, output)| !output.tail.is_empty()) {
            @let part = if output.is_whole { "Output" } else { "End of the output" };
            (panel("output", format!("{part} of run {number}"), code(&output.tail)))
        }
        (panel("runs", "Runs", runs_table(&listed)))
        (logs_panel(&subject, viewer.may_read(Grant::Logs, owner)))
        (usage_panel(&subject))
        (events_panel(&subject))
    };
    Ok(Page::new(name, body))
}

fn runs_table(runs: &[ListedRun]) -> Markup {
    if runs.is_empty() {
        return empty("It has not run yet.");
    }
    let rows = html! {
        @for ListedRun { run, obstacle, .. } in runs.iter().rev() {
            tr {
                td.name { (run.number) @if run.attempt > 1 { span.muted { " attempt " (run.attempt) } } }
                td { (badge(run.state())) }
                td { @if let Some(machine) = run.machine() { (machine_link(machine.as_str(), "")) } }
                td { (time(run.started.unwrap_or(run.due))) }
                td { @if let Some(duration) = run.duration() { (format!("{:.1} s", duration.as_secs_f64())) } }
                td.wide { (run.end.as_ref().map_or(obstacle, |end| &end.detail)) }
            }
        }
    };
    table(&["Run", "State", "Machine", "Begun", "Took", "Reason"], rows)
}
