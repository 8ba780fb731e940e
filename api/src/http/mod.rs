//! fleet's HTTP API, version 1.

mod discovery;
mod lag;
mod machines;
mod page;
mod probes;
mod reply;
mod states;
mod units;

use std::num::NonZeroU16;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};

use crate::Service;
pub(crate) use reply::Failure;

const PREFIXES: [&str; 2] = ["/fleet/v1", "/v1-alpha"];
const SERVER: &str = concat!("fleetd/", env!("CARGO_PKG_VERSION"));

#[derive(Clone)]
struct Api {
    service: Service,
    page_size: NonZeroU16,
    lag: lag::Lag,
}

pub(crate) fn routes(service: Service, page_size: NonZeroU16) -> Router {
    let api = Api { service: service.clone(), page_size, lag: Default::default() };
    let bare = |status| move || async move { Failure::new(status, "") };
    let wrong_method = bare(StatusCode::METHOD_NOT_ALLOWED);
    let mut router = Router::new().route("/", any(wrong_method));
    for prefix in PREFIXES {
        for (path, handlers) in [
            ("", any(wrong_method)),
            ("/units", get(units::list).fallback(wrong_method)),
            (
                "/units/{name}",
                get(units::get).put(units::put).delete(units::delete).fallback(wrong_method),
            ),
            ("/state", get(states::list).fallback(wrong_method)),
            ("/state/{name}", get(states::get).fallback(wrong_method)),
            ("/machines", get(machines::list).patch(machines::patch).fallback(wrong_method)),
            ("/discovery", get(discovery::get).fallback(bare(StatusCode::BAD_REQUEST))),
        ] {
            router = router.route(&format!("{prefix}{path}"), handlers);
        }
    }
    let router = router.fallback(bare(StatusCode::NOT_FOUND));
    router
        .layer(from_fn_with_state(api.clone(), around_each))
        .with_state(api)
        .merge(probes::routes(service))
}

async fn around_each(State(api): State<Api>, request: Request, next: Next) -> Response {
    let mut response = match api.service.registry().await {
        Ok(_) => next.run(request).await,
        Err(error) => Failure::from(error).into_response(),
    };
    response.headers_mut().insert(header::SERVER, HeaderValue::from_static(SERVER));
    response
}
