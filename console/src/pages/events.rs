//! The history of the whole cluster.

use axum::extract::Query;
use maud::html;

use crate::page::Page;
use crate::widgets::{Subject, events_panel, header};

pub(crate) async fn show(Query(subject): Query<Subject>) -> Page {
    let by_user = html! {
        form.filter action="events" {
            input type="search" name="user" value=(subject.user) placeholder="Only those of this user" aria-label="Only those of this user";
        }
    };
    Page::new(
        "Events",
        html! { (header("", "Events", None, by_user)) div.tall { (events_panel(&subject)) } },
    )
}
