//! What every page has around it: the head, the navigation, the search box and the viewer's name.

use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use crate::actions::Kind;
use crate::page::Page;
use crate::viewer::Viewer;

/// Each has its address, and the path of its icon.
const SECTIONS: [(&str, &str, &str); 8] = [
    ("Overview", "", "M3 3h7v9H3zM14 3h7v5h-7zM14 12h7v9h-7zM3 16h7v5H3z"),
    ("Machines", "machines", "M3 4h18v7H3zM3 13h18v7H3zM7 7.5h.01M7 16.5h.01"),
    ("Units", "units", "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9"),
    ("Stacks", "stacks", "M12 3l9 5-9 5-9-5zM3 12l9 5 9-5M3 16l9 5 9-5"),
    ("Services", "services", "M9 3h6v5H9zM3 16h6v5H3zM15 16h6v5h-6zM12 8v4M6 16v-4h12v4"),
    ("Jobs", "jobs", "M12 3a9 9 0 100 18 9 9 0 000-18zM12 7v5l3 2"),
    ("Events", "events", "M9 6h12M9 12h12M9 18h12M4 6h.01M4 12h.01M4 18h.01"),
    ("Checks", "checks", "M3 12h4l3-8 4 16 3-8h4"),
];

/// `address` is the page's own, from the base. There is no viewer if the API could not say who it is.
pub(crate) fn respond(base: &str, viewer: Option<&Viewer>, address: &str, page: Page) -> Response {
    let (path, query) = address.split_once('?').unwrap_or((address, ""));
    let section = path.split('/').next().unwrap_or_default();
    let body = html! {
        button id="skip" { "Skip to the content" }
        nav.side aria-label="Sections" {
            a.brand href="./" { img src="assets/icon.svg" alt=""; "fleetd" }
            @for (name, target, icon) in SECTIONS {
                a href={ "./" (target) } aria-current=[(target == section).then_some("page")] {
                    svg viewBox="0 0 24 24" aria-hidden="true" { path d=(icon) {} }
                    (name)
                }
            }
        }
        div.content {
            (top_bar(viewer))
            p id="stale" class="banner warn" role="alert" hidden {}
            @if let Some(kind) = Kind::done_in(query) { p id="done" class="banner good" role="status" { (kind.outcome()) } }
            main tabindex="-1" data-refresh=[page.refresh.map(|it| it.as_millis())] { (page.body) }
        }
    };
    (page.status, document(base, &page.title, "app", body)).into_response()
}

fn top_bar(viewer: Option<&Viewer>) -> Markup {
    html! {
        header.top {
            form role="search" action="units" {
                input id="find" type="search" name="q" placeholder="Find a unit  ( / )" aria-label="Find a unit";
            }
            span id="live" role="status" {}
            @if let Some(viewer) = viewer {
                span id="viewer" { (viewer.name) " " span.muted { (viewer.role()) } }
                form method="post" action="sign-out" { button id="sign-out" { "Sign out" } }
            }
        }
    }
}

/// A page with no navigation, for someone who has not signed in.
pub(crate) fn bare(base: &str, title: &str, content: Markup) -> Html<String> {
    let body = html! {
        main.panel { p.brand { img src="assets/icon.svg" alt=""; "fleetd" } (content) }
    };
    document(base, title, "bare", body)
}

fn document(base: &str, title: &str, class: &str, body: Markup) -> Html<String> {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                base href=(base);
                title { (title) " · fleetd" }
                link rel="icon" href="assets/icon.svg";
                link rel="stylesheet" href="assets/console.css";
                script type="module" src="assets/main.js" {}
            }
            body class=(class) { (body) }
        }
    };
    Html(document.into_string())
}
