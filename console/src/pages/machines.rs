//! The list of machines, and the page of one.

use std::collections::{BTreeMap, BTreeSet};

use axum::extract::{Path, Query};
use fleet_model::{Grant, MachineId, Request, Resource, Resources, find_machine};
use fleet_proto::v1::machine::Availability;
use fleet_proto::v1::{ListMachinesResponse, Machine};
use maud::{Markup, html};

use super::units::{search, units_panel};
use crate::actions::Kind;
use crate::error::Error;
use crate::links;
use crate::page::Page;
use crate::viewer::Viewer;
use crate::widgets::{
    ListQuery, Subject, badge, bar, damage, events_panel, header, logs_panel, machine_link,
    operations_panel, table, usage_panel,
};

/// Each refresh lists every machine.
const REFRESH_SECONDS: u64 = 2;

/// A machine that is alive, or that is known and away.
#[derive(Clone)]
struct Entry {
    machine: Machine,
    state: &'static str,
    reason: String,
    is_cordoned: bool,
}

impl Entry {
    fn is_well(&self) -> bool {
        !matches!(self.state, "away" | "trouble")
    }

    fn metadata(&self) -> impl Iterator<Item = String> {
        self.machine.metadata.iter().map(|(key, value)| format!("{key}={value}"))
    }

    fn tags(&self) -> Markup {
        html! { @for pair in self.metadata() { span.tag { (pair) } " " } }
    }

    fn searched_text(&self) -> String {
        let Machine { id, ip, hostname, .. } = &self.machine;
        format!(
            "{id} {ip} {hostname} {} {}",
            self.state,
            self.metadata().collect::<Vec<_>>().join(" ")
        )
    }

    fn reserved(&self, resource: &Resource) -> Markup {
        let amount = |pairs: &BTreeMap<String, String>| {
            let pairs = pairs.iter().map(|(name, amount)| (name.as_str(), amount.as_str()));
            Resources::from_pairs(pairs).map_or(0, |all| all.get(resource))
        };
        let (reserved, offered) = (amount(&self.machine.reserved), amount(&self.machine.resources));
        let text = |amount| if amount == 0 { "0".into() } else { resource.format_rounded(amount) };
        html! { @if offered > 0 { (bar(reserved, offered, &format!("{} of {}", text(reserved), text(offered)))) } }
    }
}

/// Those that are not well come first.
fn entries(listing: &ListMachinesResponse) -> Vec<Entry> {
    let alive = listing.machines.iter().map(|machine| {
        let trouble = listing.troubles.get(&machine.id);
        let state = match machine.availability() {
            _ if trouble.is_some() => "trouble",
            Availability::Open => "open",
            Availability::Cordoned => "cordoned",
            Availability::Drained => "drained",
        };
        let is_cordoned = machine.availability() != Availability::Open;
        Entry {
            machine: machine.clone(),
            state,
            reason: trouble.cloned().unwrap_or_default(),
            is_cordoned,
        }
    });
    let away: BTreeSet<_> =
        listing.awaited.iter().chain(&listing.cordoned).chain(&listing.absent).collect();
    let away = away.into_iter().map(|id| {
        let is_awaited = listing.awaited.contains(id);
        let reason = if is_awaited {
            "It is gone, and its units are held for it."
        } else {
            "It is not alive."
        };
        let machine = Machine { id: id.clone(), ..Machine::default() };
        Entry {
            machine,
            state: "away",
            reason: reason.into(),
            is_cordoned: listing.cordoned.contains(id),
        }
    });
    let mut entries: Vec<_> = away.chain(alive).collect();
    entries.sort_by(|a, b| {
        (a.is_well(), &a.machine.hostname).cmp(&(b.is_well(), &b.machine.hostname))
    });
    entries
}

/// The machines that a page shows, with what is reserved on them.
struct Shown {
    entries: Vec<Entry>,
    unreadable: Vec<String>,
}

impl Shown {
    /// To work out every machine's reservations would take seconds in a large cluster.
    async fn fetch(viewer: &Viewer, mut entries: Vec<Entry>) -> Result<Self, Error> {
        let ids = entries.iter().map(|entry| entry.machine.id.clone()).collect();
        let listing = viewer.client.list_machines_with_reserved_on(ids).await?;
        for machine in listing.machines {
            if let Some(entry) = entries.iter_mut().find(|entry| entry.machine.id == machine.id) {
                entry.machine = machine;
            }
        }
        Ok(Self { entries, unreadable: listing.unreadable })
    }
}

pub(crate) async fn list(viewer: Viewer, Query(query): Query<ListQuery>) -> Result<Page, Error> {
    let mut entries = entries(&viewer.client.list_machines().await?);
    entries.retain(|entry| query.matches(&entry.searched_text()));
    let shown = Shown::fetch(&viewer, query.page_of(&entries).cloned().collect()).await?;
    let rows = html! {
        @for entry in &shown.entries {
            tr {
                td.name { (machine_link(&entry.machine.id, &entry.machine.hostname)) }
                td { (badge(entry.state)) }
                td { (entry.machine.ip) }
                td { (entry.reserved(&Resource::Cpu)) }
                td { (entry.reserved(&Resource::Memory)) }
                td.wide { (entry.tags()) (entry.reason) }
            }
        }
    };
    let columns = ["Machine", "State", "Address", "CPU reserved", "Memory reserved", "Metadata"];
    let body = html! {
        (header("", "Machines", None, query.search_box("machines", "Search names and metadata")))
        (damage(&shown.unreadable))
        section.panel id="machines" { (table(&columns, rows)) (query.pager("machines", entries.len())) }
        (operations_panel(&viewer, |_| true).await?)
    };
    Ok(Page::new("Machines", body).refreshed_every(REFRESH_SECONDS))
}

/// The address may have a hostname, or the start of an ID.
pub(crate) async fn show(
    viewer: Viewer,
    Path(word): Path<String>,
    Query(query): Query<ListQuery>,
) -> Result<Page, Error> {
    let entries = entries(&viewer.client.list_machines().await?);
    let ids =
        entries.iter().map(|it| it.machine.id.parse()).collect::<Result<Vec<MachineId>, _>>()?;
    let named = ids.iter().zip(entries.iter().map(|it| it.machine.hostname.as_str()));
    let id = find_machine(&word, named).map_err(|error| Error::NotFound(error.to_string()))?;
    let entry = entries.iter().filter(|it| it.machine.id == id.as_str());
    let shown = Shown::fetch(&viewer, entry.cloned().collect()).await?;
    let entry = shown.entries.first();
    let entry = entry.ok_or_else(|| Error::NotFound(format!("There is no machine {id}.")))?;

    let subject = Subject { machine: id.to_string(), ..Subject::default() };
    let units = search(&viewer, subject.filter(), &query).await?;
    let moves = operations_panel(&viewer, |it| {
        let drains_it = matches!(&it.operation.request, Request::Drain { machines, .. } if machines.contains(id));
        drains_it || it.steps.values().any(|step| step.touches(id))
    });
    let buttons = html! {
        @if viewer.is_admin() {
            @if entry.is_cordoned { (Kind::Uncordon.button(id)) }
            @if !matches!(entry.state, "drained" | "away") { (Kind::Drain.button(id)) }
        }
    };
    let name = if entry.machine.hostname.is_empty() { id.short() } else { &entry.machine.hostname };
    let all_units = Subject { units: "*".into(), ..subject.clone() };
    let body = html! {
        (header("Machine", name, Some(entry.state), buttons))
        @if !entry.is_well() { p.banner.bad id="reason" { (entry.reason) } }
        (facts(entry))
        (moves.await?)
        (units_panel("Units", &units, &query, &links::machine(id)))
        (usage_panel(&subject))
        (logs_panel(&all_units, viewer.may_read(Grant::Logs, "")))
        (events_panel(&subject))
    };
    Ok(Page::new(name, body).refreshed_every(REFRESH_SECONDS))
}

fn facts(entry: &Entry) -> Markup {
    let Machine { id, ip, podman, metadata, resources, .. } = &entry.machine;
    html! {
        dl.facts {
            div { dt { "ID" } dd { code { (id) } } }
            @if !ip.is_empty() { div { dt { "Address" } dd { (ip) } } }
            @if !resources.is_empty() {
                div { dt { "CPU reserved" } dd { (entry.reserved(&Resource::Cpu)) } }
                div { dt { "Memory reserved" } dd { (entry.reserved(&Resource::Memory)) } }
            }
            @if !podman.is_empty() { div { dt { "Podman" } dd { (podman) } } }
            @if !metadata.is_empty() { div { dt { "Metadata" } dd { (entry.tags()) } } }
        }
    }
}
