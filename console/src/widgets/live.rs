//! The panels that the browser's scripts fill: logs, events and plots of usage.
//!
//! `data-keep` tells the script that refreshes a page to leave such an element alone.

use fleet_proto::v1::UnitFilter;
use maud::{Markup, html};
use serde::Deserialize;

use super::basics::{empty, panel};
use crate::links;

/// What such a panel is about. It travels in the address of the panel's stream.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Subject {
    /// Names and templates, with blanks between them.
    pub units: String,
    pub stack: String,
    pub machine: String,
    pub user: String,
}

impl Subject {
    pub fn units(names: impl ToString) -> Self {
        Self { units: names.to_string(), ..Self::default() }
    }

    pub fn filter(&self) -> UnitFilter {
        UnitFilter {
            patterns: self.units.split_whitespace().map(String::from).collect(),
            machine: self.machine.clone(),
            stack: self.stack.clone(),
        }
    }

    fn address(&self, path: &str) -> String {
        let Self { units, stack, machine, user } = self;
        links::with_query(
            path,
            &[("units", units), ("stack", stack), ("machine", machine), ("user", user)],
        )
    }
}

pub(crate) fn logs_panel(subject: &Subject, may_read: bool) -> Markup {
    if !may_read {
        return panel("logs", "Logs", empty("Your role may not read these logs."));
    }
    html! {
        section.panel id="logs" data-keep data-logs=(subject.address("streams/logs")) {
            h2 { "Logs" input type="search" placeholder="Search" aria-label="Search the logs by regular expression"; }
            p.note role="status" {}
            div.log role="log" aria-live="off" aria-label="Log lines" tabindex="0" {}
        }
    }
}

pub(crate) fn events_panel(subject: &Subject) -> Markup {
    html! {
        section.panel id="events" data-keep data-events=(subject.address("streams/events")) {
            h2 { "Events" }
            p.note role="status" {}
            ol.events tabindex="0" aria-label="Events, latest first" {}
        }
    }
}

pub(crate) fn usage_panel(subject: &Subject) -> Markup {
    html! {
        section.panel id="usage" data-keep data-usage=(subject.address("usage")) {
            h2 { "Usage" span.muted { "since this page was opened" } }
            p.note role="status" {}
            div.plots {
                @for (key, title) in [("cpu", "CPU"), ("memory", "Memory")] {
                    figure data-plot=(key) {
                        figcaption { (title) " " strong { "…" } " " span.muted {} }
                        svg viewBox="0 0 300 70" preserveAspectRatio="none" aria-hidden="true" {
                            path.area {}
                            path.line {}
                            path.limit {}
                        }
                    }
                }
            }
        }
    }
}
