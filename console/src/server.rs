//! The console's routes.

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::from_fn_with_state;
use axum::response::Redirect;
use axum::routing::{get, post};

use crate::error::Error;
use crate::pages::{checks, events, jobs, machines, overview, services, stacks, unit, units};
use crate::settings::Console;
use crate::{actions, assets, guard, sign_in, streams};

/// The largest form is a credential's file.
const MAX_FORM_BYTES: usize = 64 * 1024;

impl Console {
    pub fn into_router(self) -> Router {
        let console = Arc::new(self);
        let base = console.base.clone();
        let at = |path: &str| format!("{base}{path}");
        let signed_in = Router::new()
            .route(&at(""), get(overview::show))
            .route(&at("machines"), get(machines::list))
            .route(&at("machines/{id}"), get(machines::show))
            .route(&at("units"), get(units::list))
            .route(&at("units/{name}"), get(unit::show))
            .route(&at("units/{name}/files"), get(unit::files))
            .route(&at("units/{name}/placement"), get(unit::placement))
            .route(&at("stacks"), get(stacks::list))
            .route(&at("stacks/{name}"), get(stacks::show))
            .route(&at("stacks/{name}/revisions/{number}"), get(stacks::revision))
            .route(&at("services"), get(services::list))
            .route(&at("services/{name}"), get(services::show))
            .route(&at("jobs"), get(jobs::list))
            .route(&at("jobs/{name}"), get(jobs::show))
            .route(&at("events"), get(events::show))
            .route(&at("checks"), get(checks::show))
            .route(&at("confirm"), get(actions::confirm).post(actions::perform))
            .route(&at("streams/logs"), get(streams::logs))
            .route(&at("streams/events"), get(streams::events))
            .route(&at("usage"), get(streams::usage))
            .route(&at("{*other}"), get(async || Error::NotFound("There is no such page.".into())))
            .route_layer(from_fn_with_state(console.clone(), sign_in::require_viewer));

        let home = Redirect::to(&base);
        signed_in
            .route(base.trim_end_matches('/'), get(async || home))
            .route(&at("assets/{name}"), get(assets::serve))
            .route(&at("sign-in"), get(sign_in::form).post(sign_in::sign_in))
            .route(&at("sign-out"), post(sign_in::sign_out))
            .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
            .layer(from_fn_with_state(console.clone(), guard::guard))
            .with_state(console)
    }
}
