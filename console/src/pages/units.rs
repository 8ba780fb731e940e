//! The list of units. The API searches and pages it.

use axum::extract::Query;
use fleet_proto::v1::{SearchUnitsRequest, SearchUnitsResponse, UnitFilter};
use maud::{Markup, html};

use crate::error::Error;
use crate::page::Page;
use crate::viewer::Viewer;
use crate::widgets::{ListQuery, PAGE_SIZE, badge, damage, header, panel, unit_table};

const PATH: &str = "units";

pub(crate) async fn list(viewer: Viewer, Query(query): Query<ListQuery>) -> Result<Page, Error> {
    let filter = UnitFilter {
        patterns: Vec::new(),
        machine: query.machine.clone(),
        stack: query.stack.clone(),
    };
    let found = search(&viewer, filter, &query).await?;
    let in_state =
        |state: &str| ListQuery { state: state.into(), page: 0, ..query.clone() }.address(PATH);
    let scope = [&query.stack, &query.machine].into_iter().find(|it| !it.is_empty());
    let body = html! {
        (header(scope.map_or("", |it| it), "Units", None, query.search_box(PATH, "Search names, machines and reasons")))
        (damage(&found.unreadable))
        nav.chips id="states" aria-label="States" {
            a href=(in_state("")) aria-current=[query.state.is_empty().then_some("true")] {
                "All " (found.states.values().sum::<u32>())
            }
            @for (state, count) in &found.states {
                a href=(in_state(state)) aria-current=[(query.state == *state).then_some("true")] { (badge(state)) " " (count) }
            }
        }
        section.panel id="units" { (unit_table(&found.rows)) (query.pager(PATH, found.total as usize)) }
    };
    Ok(Page::new("Units", body))
}

pub(super) async fn search(
    viewer: &Viewer,
    filter: UnitFilter,
    query: &ListQuery,
) -> Result<SearchUnitsResponse, Error> {
    let request = SearchUnitsRequest {
        filter: Some(filter),
        words: query.q.clone(),
        state: query.state.clone(),
        stuck: false,
        offset: query.offset().try_into().unwrap_or(u32::MAX),
        limit: PAGE_SIZE as u32,
    };
    Ok(viewer.client.search_units(request).await?)
}

/// The units that another page is about. `path` is that page's own.
pub(super) fn units_panel(
    title: &str,
    found: &SearchUnitsResponse,
    query: &ListQuery,
    path: &str,
) -> Markup {
    let total = found.total as usize;
    let content = html! {
        (unit_table(&found.rows))
        @if total > found.rows.len() { (query.pager(path, total)) }
    };
    html! { (damage(&found.unreadable)) (panel("units", html! { (title) span.count { (total) } }, content)) }
}
