//! Shows an action's dry run, and takes the action once the viewer has confirmed that very one.

use std::sync::Arc;

use axum::Form;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use fleet_client::Client;
use fleet_model::{ContentDigest, Pace, Rights};
use fleet_proto::v1::StartRunRequest;
use maud::{Markup, html};

use super::action::{Action, ActionForm, Kind};
use super::dry_run::{Call, DryRun, dry_run};
use crate::error::Error;
use crate::links;
use crate::page::Page;
use crate::settings::Console;
use crate::viewer::Viewer;
use crate::widgets::{header, panel};

pub(crate) async fn confirm(viewer: Viewer, Query(form): Query<ActionForm>) -> Page {
    let page = async {
        let action = allowed(&viewer, &form)?;
        Ok::<_, Error>(match dry_run(&viewer.client, &action).await {
            Ok(planned) => confirmation(&viewer, &form, &action, &planned, html! {}),
            Err(error) => refusal(&form, &action, &error),
        })
    };
    page.await.unwrap_or_else(Error::into_page).without_refresh()
}

pub(crate) async fn perform(
    State(console): State<Arc<Console>>,
    viewer: Viewer,
    Form(form): Form<ActionForm>,
) -> Response {
    let action = match allowed(&viewer, &form) {
        Ok(action) => action,
        Err(error) => return error.into_page().without_refresh().into_response(),
    };
    let page = match dry_run(&viewer.client, &action).await {
        Ok(DryRun { call: Some(call), subject, effects })
            if digest(&subject, &effects) == form.seen =>
        {
            let Err(error) = make(&viewer.client, call).await else {
                let address = links::with_query(&action.page(), &[("done", &form.action.word())]);
                return Redirect::to(&format!("{}{address}", console.base)).into_response();
            };
            refusal(&form, &action, &error)
        }
        Ok(planned) => {
            let notice = html! {
                p.banner.warn role="alert" { "Nothing was done, as your choice or the cluster has changed since the dry run. This is the new one." }
            };
            Page {
                status: StatusCode::CONFLICT,
                ..confirmation(&viewer, &form, &action, &planned, notice)
            }
        }
        Err(error) => refusal(&form, &action, &error),
    };
    page.without_refresh().into_response()
}

/// The API would refuse the action itself, but it lets some readers make the dry run.
fn allowed(viewer: &Viewer, form: &ActionForm) -> Result<Action, Error> {
    let action = form.parse()?;
    match viewer.rights {
        Rights::Admin => Ok(action),
        Rights::Deployer(_) if !action.is_for_admins() => Ok(action),
        _ => Err(Error::Forbidden(format!(
            "The role {} may not {}.",
            viewer.role(),
            form.action.word()
        ))),
    }
}

fn digest(subject: &str, effects: &Markup) -> String {
    ContentDigest::of_bytes(format!("{subject}\n{}", effects.0).as_bytes()).to_string()
}

async fn make(client: &Client, call: Call) -> Result<(), Error> {
    match call {
        Call::Control(stack, control) => drop(client.control_rollout(&stack, control).await?),
        Call::Roll(request) => drop(client.roll(*request).await?),
        Call::Operate(request) => drop(client.operate(&request, Pace::default()).await?),
        Call::Uncordon(machine) => client.set_cordon([&machine], false).await?,
        Call::Run(job) => {
            let request = StartRunRequest {
                name: job.to_string(),
                request: fastrand::u64(2..),
                ..Default::default()
            };
            client.start_run(request).await?;
        }
    }
    Ok(())
}

fn confirmation(
    viewer: &Viewer,
    form: &ActionForm,
    action: &Action,
    planned: &DryRun,
    notice: Markup,
) -> Page {
    let title = format!("{} {}", form.action.label(), planned.subject);
    let body = html! {
        (header("Confirm", &title, None, html! {}))
        (notice)
        (choice(form))
        (panel("dry-run", "Dry run", html! { div.prose { (planned.effects) } }))
        form.confirm id="decision" method="post" action="confirm" {
            (hidden_fields(form))
            input type="hidden" name="seen" value=(digest(&planned.subject, &planned.effects));
            @if planned.call.is_some() {
                button.primary id="confirm" { (form.action.label()) }
                a.button href=(action.page()) { "Cancel" }
                span.muted { "It will be recorded under the name " (viewer.name) "." }
            } @else {
                a.button href=(action.page()) { "Back" }
                span { "There is nothing to do." }
            }
        }
    };
    Page::new(title, body)
}

fn refusal(form: &ActionForm, action: &Action, error: &Error) -> Page {
    let title = format!("{} {}", form.action.label(), form.subject);
    let body = html! {
        (header("Confirm", &title, None, html! {}))
        p id="notice" class="banner bad" role="alert" {
            (error)
            // A call that has had no answer may still take effect.
            @if error.status().is_server_error() { " Look at the events before you try again." }
        }
        (choice(form))
        form.confirm id="decision" action="confirm" {
            (hidden_fields(form))
            a.button href=(action.page()) { "Back" }
        }
    };
    Page { status: error.status(), ..Page::new(title, body) }
}

/// The field of an action that has a choice. It is sent with the confirmation too, so a choice that
/// has been edited since the dry run leads to a new one, and is never ignored.
fn choice(form: &ActionForm) -> Markup {
    let (label, input_type) = match form.action {
        Kind::Move => ("To the machine (leave it empty for the best)", "text"),
        Kind::Scale => ("Instances", "number"),
        _ => return html! { input form="decision" type="hidden" name="to" value=(form.to); },
    };
    html! {
        div.confirm {
            label { (label) " " input form="decision" id="to" type=(input_type) name="to" value=(form.to); }
            button form="decision" formmethod="get" id="again" { "Dry run" }
        }
    }
}

fn hidden_fields(form: &ActionForm) -> Markup {
    html! {
        input type="hidden" name="action" value=(form.action.word());
        input type="hidden" name="subject" value=(form.subject);
    }
}
