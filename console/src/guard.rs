//! Refuses requests that another site has had a browser make, and limits what a page may do.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::settings::Console;

/// Nothing is loaded from elsewhere, nothing inline is run, and no script may parse a string as HTML.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'self'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", CONTENT_POLICY),
    ("cache-control", "no-store"),
    ("x-content-type-options", "nosniff"),
    // With `no-referrer`, a browser would not say where a form has come from.
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub(crate) async fn guard(
    State(console): State<Arc<Console>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match check(&console, &request) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    for (name, value) in HEADERS {
        response
            .headers_mut()
            .insert(HeaderName::from_static(name), HeaderValue::from_static(value));
    }
    response
}

enum Refusal {
    /// A site whose name has been pointed at this host would send that name.
    ForeignHost,
    CrossSite,
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        match self {
            Self::ForeignHost => (
                StatusCode::MISDIRECTED_REQUEST,
                "The console is not served under this name. Use the host's address, or add the name to console_hosts in fleet.conf.\n",
            ),
            Self::CrossSite => (StatusCode::FORBIDDEN, "The request has not come from the console's own pages.\n"),
        }
        .into_response()
    }
}

fn check(console: &Console, request: &Request) -> Result<(), Refusal> {
    let header = |name: &str| request.headers().get(name).and_then(|value| value.to_str().ok());
    let in_header = || header(header::HOST.as_str())?.parse::<Authority>().ok();
    let authority =
        request.uri().authority().cloned().or_else(in_header).ok_or(Refusal::ForeignHost)?;
    if !(console.is_own_host)(authority.host().trim_matches(['[', ']'])) {
        return Err(Refusal::ForeignHost);
    }

    // A workload on another port of this host is of the same site, and so gets past SameSite.
    let is_allowed = if request.method().is_safe() {
        let is_foreign = matches!(header("sec-fetch-site"), Some("cross-site" | "same-site"));
        !is_foreign || header("sec-fetch-mode") == Some("navigate")
    } else {
        let scheme = if console.is_tls { "https" } else { "http" };
        header("origin") == Some(&format!("{scheme}://{authority}"))
    };
    if is_allowed { Ok(()) } else { Err(Refusal::CrossSite) }
}
