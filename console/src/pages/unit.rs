//! One unit or template: its state and logs, its text and files, and why it is where it is.

use axum::extract::{Path, Query};
use fleet_client::decode::{self, StackStatus};
use fleet_model::stack::StackName;
use fleet_model::{FileContents, FilePath, Grant, Resource, StoredFile, UnitName};
use fleet_proto::decode_files;
use fleet_proto::v1::overview::Row;
use fleet_proto::v1::{SearchUnitsResponse, State, Unit};
use maud::{Markup, html};

use super::rollout;
use super::units::{search, units_panel};
use crate::actions::Kind;
use crate::error::Error;
use crate::links;
use crate::page::Page;
use crate::viewer::Viewer;
use crate::widgets::{
    ListQuery, Subject, badge, code, empty, events_panel, header, logs_panel, machine_link,
    operations_panel, panel, table, usage_panel,
};

/// A larger file is only named.
const MAX_SHOWN_FILE_BYTES: usize = 256 * 1024;

/// What each of a unit's pages begins with.
struct Found {
    name: UnitName,
    /// There is none for a unit that has been destroyed, or for a template of which only instances
    /// are stored. Its logs and events may still be there.
    stored: Option<Unit>,
    rows: SearchUnitsResponse,
    /// The stack that owns it. It is empty if none does.
    owner: String,
    is_job: bool,
}

impl Found {
    async fn fetch(viewer: &Viewer, name: &str, query: &ListQuery) -> Result<Self, Error> {
        let name: UnitName = UnitName::complete(name).parse()?;
        let stored = viewer.client.find_units([&name]).await?.pop();
        let rows = search(viewer, Subject::units(&name).filter(), query).await?;
        let owner =
            stored.iter().map(|it| &it.stack).chain(rows.rows.iter().map(|it| &it.stack)).next();
        let owner = owner.cloned().unwrap_or_default();
        let is_job =
            viewer.client.list_jobs().await?.jobs.iter().any(|job| job.name == name.as_str());
        Ok(Self { name, stored, rows, owner, is_job })
    }

    /// Its row, if it has just one.
    fn only_row(&self) -> Option<&Row> {
        self.rows.rows.first().filter(|_| self.rows.total == 1 && !self.name.is_template())
    }

    fn page(&self, viewer: &Viewer, tab: &str, content: Markup) -> Page {
        let name = &self.name;
        let kind = if name.is_template() { "Template" } else { "Unit" };
        let mut tabs = vec![("", "State")];
        tabs.extend(
            viewer.may_read(Grant::Text, &self.owner).then_some(("/files", "Text and files")),
        );
        tabs.extend((!name.is_template()).then_some(("/placement", "Placement")));
        let body = html! {
            (header(kind, name, self.only_row().map(|row| &*row.state), self.buttons(viewer)))
            nav.tabs aria-label="Parts of this page" {
                @for (suffix, label) in tabs {
                    a href={ (links::unit(name)) (suffix) } aria-current=[(suffix == tab).then_some("page")] { (label) }
                }
            }
            (content)
        };
        Page::new(name, body)
    }

    fn buttons(&self, viewer: &Viewer) -> Markup {
        let name = &self.name;
        let is_launched =
            self.stored.as_ref().is_some_and(|it| it.desired_state() == State::Launched);
        let has_instances = name.is_template() && self.rows.total > 0;
        let can_move = self.stored.as_ref().is_some_and(|it| it.machine.is_some());
        let can_scale =
            name.is_template() && self.owner.is_empty() && (has_instances || self.stored.is_some());
        let count = self.rows.total.to_string();
        let scale = [("action", "scale"), ("subject", name.as_str()), ("to", &count)];
        html! {
            @if viewer.may_change(&self.owner) {
                @if self.is_job { (Kind::Run.button(name)) }
                @else if is_launched || has_instances { (Kind::Restart.button(name)) }
            }
            @if viewer.is_admin() {
                @if can_move { (Kind::Move.button(name)) }
                @if can_scale { a.button data-action="scale" href=(links::with_query("confirm", &scale)) { "Scale" } }
            }
        }
    }

    fn facts(&self) -> Markup {
        let row = self.only_row();
        let description = self.stored.as_ref().map_or("", |it| &it.description);
        html! {
            @if let Some(row) = row.filter(|row| !row.detail.is_empty()) {
                p.banner.bad[row.stuck] id="reason" { strong { (row.state) } ": " (row.detail) }
            }
            @if self.stored.is_none() && self.rows.total == 0 {
                p.banner.warn { "The cluster has no such unit now. What its machines remember of it is below." }
            } @else {
                dl.facts {
                    @if !description.is_empty() { div { dt { "Description" } dd { (description) } } }
                    @if let Some(row) = row.filter(|row| !row.machine.is_empty()) {
                        div { dt { "Machine" } dd { (machine_link(&row.machine, &row.hostname)) } }
                    }
                    div { dt { "Stack" } dd { @if self.owner.is_empty() { "None" } @else { a href=(links::stack(&self.owner)) { (self.owner) } } } }
                    @if let Some(template) = self.name.template() {
                        div { dt { "Template" } dd { a href=(links::unit(&template)) { (template) } } }
                    }
                    @if self.is_job { div { dt { "Job" } dd { a href=(links::job(&self.name)) { "Its runs" } } } }
                    @if let Some(unit) = &self.stored {
                        div { dt { "Version" } dd { code { (format!("{:.7}", unit.hash)) } } }
                    }
                    @if self.name.is_template() && !self.owner.is_empty() {
                        div { dt { "Count" } dd { "Set in the stack's file" } }
                    }
                }
            }
        }
    }
}

pub(crate) async fn show(
    viewer: Viewer,
    Path(name): Path<String>,
    Query(query): Query<ListQuery>,
) -> Result<Page, Error> {
    let found = Found::fetch(&viewer, &name, &query).await?;
    let name = &found.name;
    let subject = Subject::units(name);
    let moves =
        operations_panel(&viewer, |it| it.steps.values().any(|step| step.units.contains(name)));
    let content = html! {
        (found.facts())
        @if found.only_row().is_none() && found.rows.total > 0 {
            (units_panel("Instances", &found.rows, &query, &links::unit(name)))
        }
        (rollout_panel(&viewer, &found).await?)
        (logs_panel(&subject, viewer.may_read(Grant::Logs, &found.owner)))
        (usage_panel(&subject))
        (moves.await?)
        (events_panel(&subject))
    };
    Ok(found.page(&viewer, "", content))
}

/// A stack's rollout is shown only while it is open. A unit of no stack has nowhere else to show its own.
async fn rollout_panel(viewer: &Viewer, found: &Found) -> Result<Markup, Error> {
    let name = found.owner.parse().unwrap_or_else(|_| StackName::of(&found.name));
    let stacks = decode::stacks(viewer.client.list_stacks(None).await?.stacks)?;
    let status = StackStatus::of(&stacks, &name);
    let shown = status.filter(|it| it.stack.rollout.state.is_open() || !name.is_declared());
    Ok(
        html! { @if let Some(status) = shown { (panel("rollout", "Rollout", rollout::card(viewer, &status))) } },
    )
}

pub(crate) async fn files(viewer: Viewer, Path(name): Path<String>) -> Result<Page, Error> {
    let found = Found::fetch(&viewer, &name, &ListQuery::default()).await?;
    // A stack stores the instances of a template, and not the template.
    let instance = found.rows.rows.first().filter(|_| found.stored.is_none());
    let name = instance.map_or(Ok(found.name.clone()), |row| row.unit.parse())?;
    let Some(unit) = viewer.client.get_units([&name]).await?.pop() else {
        return Ok(found.page(&viewer, "/files", empty("The cluster has no text for it.")));
    };
    let contents = viewer.client.read_files(&name).await?;
    let content = html! {
        (panel("text", name.as_str(), code(&unit.contents)))
        @for (path, stored) in &decode_files::<FilePath>(&unit.files)? {
            details.panel {
                summary { (path) " " span.muted { (Resource::Memory.format_rounded(stored.size)) } }
                (file(stored, &contents))
            }
        }
    };
    Ok(found.page(&viewer, "/files", content).refreshed_every(10))
}

fn file(stored: &StoredFile, contents: &FileContents) -> Markup {
    let bytes = contents.get(&stored.digest).filter(|bytes| bytes.len() <= MAX_SHOWN_FILE_BYTES);
    match bytes.and_then(|bytes| str::from_utf8(bytes).ok()) {
        Some(text) => code(text),
        None => empty(&format!("It is large, or is not text. Its SHA-256 is {}.", stored.digest)),
    }
}

pub(crate) async fn placement(
    viewer: Viewer,
    Path(name): Path<String>,
    Query(query): Query<ListQuery>,
) -> Result<Page, Error> {
    let found = Found::fetch(&viewer, &name, &ListQuery::default()).await?;
    let explanation = viewer.client.explain(&found.name).await?;
    let machines = viewer.client.list_machines().await?.machines;
    let hostname = |id: &str| machines.iter().find(|it| it.id == id).map_or("", |it| &it.hostname);
    let rows = html! {
        @for verdict in query.page_of(&explanation.machines) {
            @let id = verdict.machine.as_ref().map_or("", |machine| &machine.id);
            tr {
                td.name { (machine_link(id, hostname(id))) }
                td { (badge(if verdict.obstacle.is_empty() { "ok" } else { "ruled out" })) }
                td.wide { (verdict.obstacle) }
                td { (verdict.report) }
            }
        }
    };
    let content = html! {
        p.banner { (explanation.reason) }
        section.panel id="verdicts" {
            (table(&["Machine", "Verdict", "Obstacle", "Its report"], rows))
            (query.pager(&format!("{}/placement", links::unit(&found.name)), explanation.machines.len()))
        }
    };
    Ok(found.page(&viewer, "/placement", content).refreshed_every(5))
}
