//! Badges, panels, tables and other small parts.

use std::fmt::Display;

use fleet_model::{MachineId, WallTime, printable};
use maud::{Markup, Render, html};

use crate::links;

/// A state in a word. Its colour only repeats what the word says.
pub(crate) fn badge(state: &str) -> Markup {
    let tone = match state {
        "running" | "ready" | "finished" | "succeeded" | "done" | "open" | "ok" | "create"
        | "moved" => "good",
        "failed" | "unhealthy" | "unplaced" | "refused" | "lost" | "overdue" | "stalled"
        | "away" | "problem" | "remove" | "trouble" | "unready" => "bad",
        "paused" | "awaiting-promotion" | "rolled-back" | "rolling-back" | "cordoned"
        | "drained" | "warning" | "waiting" | "cancelled" | "change" | "restart" | "stopped"
        | "suspended" | "degraded" => "warn",
        "rolling" | "starting" | "stopping" | "preparing" | "loading" | "pending" => "busy",
        _ => "plain",
    };
    html! { span.badge.(tone) { (state) } }
}

/// The top of a page: what it is about, its state, and what can be done with it.
pub(crate) fn header(
    kind: &str,
    name: impl Display,
    state: Option<&str>,
    actions: Markup,
) -> Markup {
    html! {
        header.head {
            div {
                @if !kind.is_empty() { p.kind { (kind) } }
                h1 { (name) @if let Some(state) = state { " " (badge(state)) } }
            }
            div.actions { (actions) }
        }
    }
}

pub(crate) fn panel(id: &str, title: impl Render, content: Markup) -> Markup {
    html! { section.panel id=(id) { h2 { (title) } (content) } }
}

/// On a narrow screen it scrolls sideways by itself, and the page does not.
pub(crate) fn table(columns: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll {
            table {
                thead { tr { @for column in columns { th scope="col" { (column) } } } }
                tbody { (rows) }
            }
        }
    }
}

pub(crate) fn empty(text: &str) -> Markup {
    html! { p.empty { (text) } }
}

/// A listing that lacks records must say so.
pub(crate) fn damage(unreadable: &[String]) -> Markup {
    const MOST_SHOWN: usize = 5;
    html! { @for line in unreadable.iter().take(MOST_SHOWN) { p.banner.bad { (line) } } }
}

/// A file's text. Control characters are shown as escapes, as they are in a terminal.
pub(crate) fn code(text: &str) -> Markup {
    html! { pre tabindex="0" { code { (printable::text(text)) } } }
}

pub(crate) fn bar(part: u64, whole: u64, label: &str) -> Markup {
    html! { span.bar { progress value=(part) max=(whole.max(1)) aria-label=(label) {} span { (label) } } }
}

/// With no hostname, the machine goes by the start of its ID.
pub(crate) fn machine_link(id: &str, hostname: &str) -> Markup {
    let short = id.get(..MachineId::SHORT_CHARS).unwrap_or(id);
    html! {
        @if !id.is_empty() { a href=(links::machine(id)) { (if hostname.is_empty() { short } else { hostname }) } }
    }
}

/// How long ago, or how soon. The exact time is in its tooltip.
pub(crate) fn time(at: WallTime) -> Markup {
    html! { time datetime=(at) title=(at) { (relative(at, WallTime::now())) } }
}

fn relative(at: WallTime, now: WallTime) -> String {
    let span = match at.seconds().abs_diff(now.seconds()) {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    };
    if at > now { format!("in {span}") } else { format!("{span} ago") }
}
