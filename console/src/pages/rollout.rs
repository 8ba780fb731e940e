//! A stack's latest rollout, with the buttons that steer it.

use fleet_client::decode::StackStatus;
use fleet_model::WallTime;
use fleet_model::stack::State;
use maud::{Markup, html};

use crate::actions::Kind;
use crate::links;
use crate::viewer::Viewer;
use crate::widgets::{badge, bar, steps_list, time};

pub(super) fn card(viewer: &Viewer, status: &StackStatus) -> Markup {
    let StackStatus { name, stack, .. } = status;
    let rollout = &stack.rollout;
    let (done, total) = (rollout.done(), rollout.total());
    let verb = if rollout.back { "put back" } else { "done" };
    // A canary that has passed counts as done, though it is watched until the promotion.
    let stage = if rollout.awaits_promotion() { "Canary" } else { "In flight" };
    let in_flight = rollout.in_flight.keys().map(|instance| format!("{stage}: {instance}"));
    html! {
        div.item {
            div.line {
                p {
                    (badge(rollout.detailed_status())) " " a.name href=(links::stack(name)) { (name) } " "
                    span.muted {
                        "revision " (rollout.revision) ", " (rollout.purpose) ", "
                        (time(WallTime::from_seconds(rollout.created)))
                        @if !rollout.note.author.is_empty() { ", by " (rollout.note.author) }
                    }
                }
                @if viewer.may_change(name.as_str()) { div.actions { (buttons(status)) } }
            }
            @if !rollout.note.message.is_empty() { p { q { (rollout.note.message) } } }
            @if total > 0 { (bar(done.into(), total.into(), &format!("{done} of {total} {verb}"))) }
            @if !status.detail().is_empty() { p.reason { (status.detail()) } }
            (steps_list(in_flight.collect()))
        }
    }
}

fn buttons(StackStatus { name, stack, .. }: &StackStatus) -> Markup {
    let rollout = &stack.rollout;
    let can_undo = if rollout.state.is_open() { !rollout.back } else { stack.releases.0.len() > 1 };
    html! {
        @match rollout.state {
            State::Rolling if rollout.awaits_promotion() => { (Kind::Promote.button(name)) }
            State::Rolling => { (Kind::Pause.button(name)) }
            State::Paused | State::Stalled => { (Kind::Resume.button(name)) }
            State::Done | State::RolledBack | State::Superseded => {}
        }
        @if can_undo { (Kind::Undo.button(name)) }
    }
}
