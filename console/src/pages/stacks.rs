//! The list of stacks, the page of one, and the diff of each revision.

use axum::extract::{Path, Query};
use fleet_client::decode::{self, StackStatus};
use fleet_model::stack::{Purpose, RevisionId, Rollout, Stack, StackName, State};
use fleet_model::{Grant, WallTime};
use maud::{Markup, html};

use super::rollout;
use super::units::{search, units_panel};
use crate::error::Error;
use crate::links;
use crate::page::Page;
use crate::viewer::Viewer;
use crate::widgets::{
    ListQuery, Subject, badge, code, damage, events_panel, header, logs_panel, panel, plan, table,
    time, usage_panel,
};

pub(crate) async fn list(viewer: Viewer, Query(query): Query<ListQuery>) -> Result<Page, Error> {
    let listing = viewer.client.list_stacks(None).await?;
    let mut stacks: Vec<_> = StackStatus::all(&decode::stacks(listing.stacks)?).collect();
    stacks
        .retain(|it| query.matches(&format!("{} {}", it.name, it.stack.rollout.detailed_status())));
    stacks.sort_by_key(|it| (!it.stack.rollout.state.is_open(), !it.name.is_declared()));
    let rows = html! {
        @for status in query.page_of(&stacks) {
            @let latest = &status.stack.rollout;
            tr {
                td.name { a href=(links::stack(&status.name)) { (status.name) } }
                td { (badge(latest.detailed_status())) }
                td { (latest.revision) }
                td { (time(WallTime::from_seconds(latest.created))) }
                td.wide { @if status.detail().is_empty() { (latest.note.message) } @else { (status.detail()) } }
            }
        }
    };
    let body = html! {
        (header("", "Stacks", None, query.search_box("stacks", "Search stacks")))
        (damage(&listing.unreadable))
        section.panel id="stacks" {
            (table(&["Stack", "Rollout", "Revision", "Begun", "Detail"], rows))
            (query.pager("stacks", stacks.len()))
        }
    };
    Ok(Page::new("Stacks", body))
}

async fn find(viewer: &Viewer, name: &StackName) -> Result<StackStatus, Error> {
    let related = decode::stacks(viewer.client.list_stacks(Some(name)).await?.stacks)?;
    StackStatus::of(&related, name)
        .ok_or_else(|| Error::NotFound(format!("There is no stack {name}.")))
}

pub(crate) async fn show(
    viewer: Viewer,
    Path(name): Path<String>,
    Query(query): Query<ListQuery>,
) -> Result<Page, Error> {
    let status = find(&viewer, &name.parse()?).await?;
    let StackStatus { name, stack, .. } = &status;
    let subject = Subject { stack: name.to_string(), ..Subject::default() };
    let units = search(&viewer, subject.filter(), &query).await?;
    let may_read_text = viewer.may_read(Grant::Text, name.as_str());
    let parent = html! {
        @if let Some(parent) = &stack.parent { a.button href=(links::stack(parent)) { "Parent: " (parent) } }
    };
    let body = html! {
        (header("Stack", name, None, parent))
        (panel("rollout", "Latest rollout", rollout::card(&viewer, &status)))
        (units_panel("Units", &units, &query, &links::stack(name)))
        (usage_panel(&subject))
        (logs_panel(&subject, viewer.may_read(Grant::Logs, name.as_str())))
        (panel("revisions", "Revisions", revisions(name, stack, may_read_text)))
        @if may_read_text && !stack.vars.is_empty() { (panel("variables", "Variables", variables(stack))) }
        (events_panel(&subject))
    };
    Ok(Page::new(name, body))
}

fn revisions(name: &StackName, stack: &Stack, has_links: bool) -> Markup {
    let rows = html! {
        @for rollout @ Rollout { revision, note, .. } in stack.rollouts().rev() {
            tr {
                td.name {
                    @if has_links { a href=(links::revision(name, revision)) { "Revision " (revision) } } @else { "Revision " (revision) }
                    @if stack.current == Some(*revision) { " " span.tag { "current" } }
                }
                td { (badge(rollout.detailed_status())) }
                td { (rollout.purpose) }
                td { (time(WallTime::from_seconds(rollout.created))) }
                td { (note.author) }
                td { code { (note.short_commit()) } }
                td.wide { (note.message) @for problem in &rollout.problems { p.reason { (problem) } } }
            }
        }
    };
    table(&["Revision", "State", "Purpose", "Begun", "By", "Commit", "Message"], rows)
}

fn variables(stack: &Stack) -> Markup {
    let rows = html! { @for (key, value) in &stack.vars { tr { td.name { (key) } td.wide { code { (value.to_string()) } } } } };
    table(&["Name", "Value"], rows)
}

pub(crate) async fn revision(
    viewer: Viewer,
    Path((name, number)): Path<(String, u32)>,
) -> Result<Page, Error> {
    let StackStatus { name, stack, .. } = find(&viewer, &name.parse()?).await?;
    let id = RevisionId(number);
    let rollout = stack.rollouts().find(|rollout| rollout.revision == id);
    let mut changes = viewer.client.revision(&name, id).await?;
    changes.restarts = rollout.is_some_and(|it| it.purpose == Purpose::Restart);

    let was_done = rollout.is_none_or(|it| it.state == State::Done);
    let can_return = changes.revision.source.is_some() && was_done && stack.current != Some(id);
    let undo = [("action", "undo"), ("subject", name.as_str()), ("to", &number.to_string())];
    let buttons = html! {
        a.button href=(links::stack(&name)) { "Back to " (name) }
        @if can_return && viewer.may_change(name.as_str()) {
            a.button data-action="undo" href=(links::with_query("confirm", &undo)) { "Roll out again" }
        }
    };
    let title = format!("{name}, revision {id}");
    let body = html! {
        (header("Revision", &title, rollout.map(Rollout::detailed_status), buttons))
        @if let Some(Rollout { note, created, .. }) = rollout {
            dl.facts {
                div { dt { "Begun" } dd { (time(WallTime::from_seconds(*created))) } }
                @for (label, text) in [("By", &note.author), ("Commit", &note.commit), ("Message", &note.message)] {
                    @if !text.is_empty() { div { dt { (label) } dd { (text) } } }
                }
            }
        }
        (panel("changes", "Changes", html! { div.prose { (plan(&changes)) } }))
        @if let Some(source) = &changes.revision.source { (panel("source", &source.origin, code(&source.text))) }
    };
    Ok(Page::new(title, body).refreshed_every(10))
}
