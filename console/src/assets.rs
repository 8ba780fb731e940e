//! The style sheet, the scripts and the icon, which are built into the program.

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

const SCRIPT: &str = "text/javascript; charset=utf-8";

pub(crate) async fn serve(Path(name): Path<String>) -> Response {
    let (content_type, text) = match name.as_str() {
        "console.css" => ("text/css; charset=utf-8", include_str!("../assets/console.css")),
        "icon.svg" => ("image/svg+xml", include_str!("../assets/icon.svg")),
        "dom.js" => (SCRIPT, include_str!("../assets/dom.js")),
        "main.js" => (SCRIPT, include_str!("../assets/main.js")),
        "plots.js" => (SCRIPT, include_str!("../assets/plots.js")),
        "refresh.js" => (SCRIPT, include_str!("../assets/refresh.js")),
        "streams.js" => (SCRIPT, include_str!("../assets/streams.js")),
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    ([(header::CONTENT_TYPE, content_type)], text).into_response()
}
