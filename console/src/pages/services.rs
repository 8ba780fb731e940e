//! The list of services, and the page of one with its instances.

use std::collections::BTreeSet;

use axum::extract::{Path, Query};
use fleet_model::{Endpoint, Grant, ServiceName, UnitName};
use fleet_proto::v1::list_services_response::Instance;
use maud::html;

use super::units::search;
use crate::error::Error;
use crate::links;
use crate::page::Page;
use crate::viewer::Viewer;
use crate::widgets::{
    ListQuery, Subject, badge, bar, damage, events_panel, header, logs_panel, machine_link, panel,
    table, usage_panel,
};

/// The names travel in the addresses of the page's streams.
const MOST_PATTERNS: usize = 20;

fn endpoint(instance: &Instance) -> Result<Endpoint, Error> {
    Ok(instance.endpoint.clone().unwrap_or_default().try_into()?)
}

fn count_ready(instances: &[Instance]) -> usize {
    instances.iter().filter(|it| endpoint(it).is_ok_and(|endpoint| endpoint.is_ready())).count()
}

fn state(instances: &[Instance]) -> &'static str {
    match count_ready(instances) {
        0 => "unready",
        ready if ready < instances.len() => "degraded",
        _ => "ready",
    }
}

pub(crate) async fn list(viewer: Viewer, Query(query): Query<ListQuery>) -> Result<Page, Error> {
    let listing = viewer.client.list_services(None).await?;
    let all = listing.instances.chunk_by(|one, other| one.service == other.service);
    let mut services: Vec<_> =
        all.filter(|instances| query.matches(&instances[0].service)).collect();
    services.sort_by_key(|instances| count_ready(instances) == instances.len());
    let rows = html! {
        @for instances in query.page_of(&services) {
            @let (name, ready, total) = (&instances[0].service, count_ready(instances), instances.len());
            tr {
                td.name { a href=(links::service(name)) { (name) } }
                td { (badge(state(instances))) }
                td.wide { (bar(ready as u64, total as u64, &format!("{ready} of {total} ready"))) }
            }
        }
    };
    let body = html! {
        (header("", "Services", None, query.search_box("services", "Search services")))
        (damage(&listing.unreadable))
        section.panel id="services" {
            (table(&["Service", "State", "Instances"], rows))
            (query.pager("services", services.len()))
        }
    };
    Ok(Page::new("Services", body))
}

pub(crate) async fn show(
    viewer: Viewer,
    Path(name): Path<String>,
    Query(query): Query<ListQuery>,
) -> Result<Page, Error> {
    let name: ServiceName = name.parse()?;
    let listing = viewer.client.list_services(Some(&name)).await?;
    let instances = &listing.instances;
    if instances.is_empty() {
        return Err(Error::NotFound(format!("The service {name} has no instances.")));
    }
    let units = instances.iter().filter_map(|it| it.unit.parse::<UnitName>().ok());
    let patterns: BTreeSet<_> =
        units.map(|unit| unit.template().unwrap_or(unit).to_string()).collect();
    let patterns: Vec<_> = patterns.into_iter().take(MOST_PATTERNS).collect();
    let subject = Subject::units(patterns.join(" "));
    // Those that are stuck come first, and it is their reasons that matter.
    let reports = search(&viewer, subject.filter(), &ListQuery::default()).await?.rows;
    let machines = viewer.client.list_machines().await?.machines;

    let rows = html! {
        @for instance in query.page_of(instances) {
            @let endpoint = endpoint(instance)?;
            @let report = reports.iter().find(|row| row.unit == instance.unit && row.machine == instance.machine);
            @let machine = machines.iter().find(|machine| machine.id == instance.machine);
            tr {
                td.name { a href=(links::unit(&instance.unit)) { (instance.unit) } }
                td { (badge(endpoint.state.word())) }
                td { (machine_link(&instance.machine, machine.map_or("", |it| &it.hostname))) }
                td { (endpoint.address) }
                td { @for (port, number) in &endpoint.ports { span.tag { (port) "=" (number) } " " } }
                td.wide { (report.map_or("", |row| &row.detail)) }
            }
        }
    };
    let owner = reports.first().map_or("", |row| &row.stack);
    let body = html! {
        (header("Service", &name, Some(state(instances)), html! {}))
        (damage(&listing.unreadable))
        (panel("instances", "Instances", html! {
            (table(&["Unit", "State", "Machine", "Address", "Ports", "Reason"], rows))
            (query.pager(&links::service(&name), instances.len()))
        }))
        (usage_panel(&subject))
        (logs_panel(&subject, viewer.may_read(Grant::Logs, owner)))
        @if patterns.len() == 1 { (events_panel(&subject)) }
    };
    Ok(Page::new(name, body))
}
