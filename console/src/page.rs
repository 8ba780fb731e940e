//! What a handler returns. `layout` puts the navigation around it.

use std::time::Duration;

use axum::Extension;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};

const DEFAULT_REFRESH: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Page {
    pub title: String,
    pub status: StatusCode,
    pub body: Markup,
    /// The shortest pause before the browser fetches it again, if it does.
    pub refresh: Option<Duration>,
}

impl Page {
    pub fn new(title: impl ToString, body: Markup) -> Self {
        Self {
            title: title.to_string(),
            status: StatusCode::OK,
            body,
            refresh: Some(DEFAULT_REFRESH),
        }
    }

    /// A page that says only why there is no other.
    pub fn notice(title: &str, status: StatusCode, text: &str) -> Self {
        let body =
            html! { h1 { (title) } p id="notice" class="banner bad" role="alert" { (text) } };
        Self { status, ..Self::new(title, body) }
    }

    /// For a page that costs the cluster much to make.
    pub fn refreshed_every(self, seconds: u64) -> Self {
        Self { refresh: Some(Duration::from_secs(seconds)), ..self }
    }

    pub fn without_refresh(self) -> Self {
        Self { refresh: None, ..self }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        (self.status, Extension(self)).into_response()
    }
}
