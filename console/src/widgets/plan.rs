//! What a revision does to each unit, with the diffs.

use fleet_client::plan::{Action, FileDiff, Plan};
use fleet_model::printable;
use fleet_model::stack::Group;
use maud::{Markup, html};

use super::basics::badge;

/// A group may have thousands of instances. The summary counts them all.
const MOST_UNITS_NAMED: usize = 30;

pub(crate) fn plan(shown: &Plan) -> Markup {
    html! {
        p.summary { strong { (shown.name) } ": " (shown.summary()) }
        @for change in &shown.variables { p { "Variable " (change) } }
        @for group in &shown.revision.groups { (changes(shown, group)) }
        @for child in &shown.children { h3 { "Then its child" } (plan(child)) }
    }
}

fn changes(plan: &Plan, group: &Group) -> Markup {
    let changed: Vec<_> = group.changes().filter(|it| plan.action(it) != Action::Keep).collect();
    html! {
        @if !changed.is_empty() {
            h3 { "Group " (group.name) }
            ul.plain {
                @for change in changed.iter().take(MOST_UNITS_NAMED) {
                    li { (badge(plan.action(change).label())) " " (change.name) }
                }
                @if changed.len() > MOST_UNITS_NAMED { li.muted { "and " (changed.len() - MOST_UNITS_NAMED) " more" } }
            }
            @for file in plan.diffs(group) { (diff(&file)) }
        }
    }
}

fn diff(file: &FileDiff) -> Markup {
    html! {
        figure.diff {
            figcaption { (file.title) }
            pre tabindex="0" {
                @for line in file.diff.lines().map(printable::text) {
                    @match line.chars().next() {
                        Some('+') => { ins { (line) } }
                        Some('-') => { del { (line) } }
                        _ => { span { (line) } }
                    }
                }
            }
        }
    }
}
