//! A table of units, each with its machine, its state and the reason for that.

use fleet_proto::v1::overview::Row;
use maud::{Markup, html};

use super::basics::{badge, empty, machine_link, table};
use crate::links;

pub(crate) fn unit_table(rows: &[Row]) -> Markup {
    if rows.is_empty() {
        return empty("No units.");
    }
    let rows = html! {
        @for row in rows {
            tr {
                td.name { a href=(links::unit(&row.unit)) { (row.unit) } }
                td { (badge(&row.state)) }
                td { (machine_link(&row.machine, &row.hostname)) }
                td.optional { @if !row.stack.is_empty() { a href=(links::stack(&row.stack)) { (row.stack) } } }
                td.wide { (row.detail) }
            }
        }
    };
    html! { div.units { (table(&["Unit", "State", "Machine", "Stack", "Reason"], rows)) } }
}
