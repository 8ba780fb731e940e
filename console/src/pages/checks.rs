//! The findings of `fleetctl doctor`.

use std::cmp::Reverse;

use axum::extract::Query;
use fleet_proto::v1::Finding;
use fleet_proto::v1::finding::Level;
use maud::{Markup, html};
use serde::Deserialize;

use crate::error::Error;
use crate::page::Page;
use crate::viewer::Viewer;
use crate::widgets::{badge, header, panel};

/// The checks read all records from etcd itself, so they are made seldom.
const REFRESH_SECONDS: u64 = 30;
/// The overview has these live, with links.
const CHECKS_IN_OVERVIEW: [&str; 4] = ["units", "jobs", "machines", "d-bus"];

#[derive(Deserialize)]
pub(crate) struct Part {
    /// Asks only for the faults that the overview does not know of, for it to include.
    #[serde(default)]
    cluster: bool,
}

pub(crate) async fn show(viewer: Viewer, Query(part): Query<Part>) -> Result<Page, Error> {
    let mut findings = viewer.client.diagnose().await?;
    findings.sort_by_key(|finding| Reverse(finding.level));
    let body = if part.cluster {
        findings.retain(|it| it.level() != Level::Ok && !CHECKS_IN_OVERVIEW.contains(&&*it.check));
        html! { @if !findings.is_empty() { (panel("findings", "Control plane", list(&findings))) } }
    } else {
        html! { (header("", "Checks", None, html! {})) section.panel id="findings" { (list(&findings)) } }
    };
    Ok(Page::new("Checks", body).refreshed_every(REFRESH_SECONDS))
}

fn list(findings: &[Finding]) -> Markup {
    let word = |level| match level {
        Level::Ok => "ok",
        Level::Warning => "warning",
        Level::Problem | Level::Unspecified => "problem",
    };
    html! {
        ul.concerns {
            @for finding in findings {
                li {
                    (badge(word(finding.level())))
                    span.name { (finding.check) }
                    span.reason { (finding.detail) @if !finding.advice.is_empty() { ". " (with_commands(&finding.advice)) "." } }
                }
            }
        }
    }
}

/// Advice has its commands between backticks.
fn with_commands(advice: &str) -> Markup {
    html! {
        @for (index, part) in advice.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}
