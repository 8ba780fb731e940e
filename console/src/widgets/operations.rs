//! Drains, moves and rebalances, with their steps.

use fleet_client::decode::{self, OperationStatus};
use fleet_model::{Stage, Step, WallTime};
use maud::{Markup, html};

use super::basics::{badge, bar, panel, time};
use crate::error::Error;
use crate::viewer::Viewer;

const MOST_OPERATIONS: usize = 3;
const MOST_STEPS: usize = 20;

/// The latest operations that `is_shown` picks. With none, there is no panel.
pub(crate) async fn operations_panel(
    viewer: &Viewer,
    is_shown: impl Fn(&OperationStatus) -> bool,
) -> Result<Markup, Error> {
    let listed = viewer.client.list_operations().await?.operations;
    let all = listed.into_iter().map(decode::operation).collect::<Result<Vec<_>, _>>()?;
    let shown: Vec<_> = all.iter().rev().filter(|it| is_shown(it)).take(MOST_OPERATIONS).collect();
    if shown.is_empty() {
        return Ok(html! {});
    }
    Ok(panel(
        "operations",
        "Moves and drains",
        html! { @for status in shown { (operation(status)) } },
    ))
}

fn operation(OperationStatus { id, operation, steps }: &OperationStatus) -> Markup {
    let ended = steps.values().filter(|step| step.stage.is_final()).count();
    let of_note = steps.values().filter(|step| !matches!(step.stage, Stage::Moved | Stage::Queued));
    html! {
        div.item {
            p {
                (badge(&operation.state())) " " strong { (operation.request) } " "
                span.muted { "operation " (id) ", " (time(WallTime::from_seconds(operation.created))) }
            }
            (bar(ended as u64, steps.len() as u64, &format!("{ended} of {} steps", steps.len())))
            (steps_list(of_note.map(Step::to_string).collect()))
            (steps_list(operation.outcome.iter().flat_map(|it| it.problems.clone()).collect()))
        }
    }
}

/// A list of sentences, which is cut short if it is long.
pub(crate) fn steps_list(lines: Vec<String>) -> Markup {
    html! {
        @if !lines.is_empty() {
            ul {
                @for line in lines.iter().take(MOST_STEPS) { li { (line) } }
                @if lines.len() > MOST_STEPS { li.muted { "and " (lines.len() - MOST_STEPS) " more" } }
            }
        }
    }
}
