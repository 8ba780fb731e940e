//! Signing in and out, and finding the viewer of every other request.

use std::sync::Arc;

use axum::Form;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use fleet_model::SessionKind;
use maud::html;
use serde::Deserialize;

use crate::error::Error;
use crate::layout;
use crate::page::Page;
use crate::sessions::Sessions;
use crate::settings::Console;
use crate::viewer::Viewer;

const COOKIE_NAME: &str = "fleet_session";

/// Marks a response to someone who has signed in.
#[derive(Clone, Copy)]
pub struct SignedIn;

/// Gives the handler its [`Viewer`], and puts the page that it returns into the layout. Anyone else
/// gets the form in place of the page, so that its address is kept.
pub(crate) async fn require_viewer(
    State(console): State<Arc<Console>>,
    mut request: Request,
    next: Next,
) -> Response {
    let address = request.uri().path_and_query().map_or("", |it| it.as_str());
    let address = address.strip_prefix(&console.base).unwrap_or_default().to_owned();
    let secret = session_in(request.headers());
    let viewer = async {
        Viewer::of(console.sessions.client(secret.as_deref().ok_or(Error::SignedOut)?)?).await
    };
    let viewer = match viewer.await {
        Ok(viewer) => viewer,
        Err(error) if error.is_signed_out() => {
            let notice = secret.map(|_| "Your session has ended.");
            return form_page(&console, StatusCode::UNAUTHORIZED, &address, notice);
        }
        Err(error) => return layout::respond(&console.base, None, &address, error.into_page()),
    };

    request.extensions_mut().insert(viewer.clone());
    let mut response = next.run(request).await;
    if let Some(page) = response.extensions_mut().remove::<Page>() {
        response = layout::respond(&console.base, Some(&viewer), &address, page);
    }
    response.extensions_mut().insert(SignedIn);
    response
}

fn session_in(headers: &HeaderMap) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    cookies.find(|cookie| cookie.name() == COOKIE_NAME).map(|cookie| cookie.value().to_owned())
}

/// `Lax` lets a link from elsewhere open a page. Only a POST changes anything, and `guard` checks those.
fn cookie(console: &Console, secret: &str) -> Cookie<'static> {
    Cookie::build((COOKIE_NAME, secret.to_owned()))
        .path(console.base.clone())
        .http_only(true)
        .secure(console.is_tls)
        .same_site(SameSite::Lax)
        .max_age(SessionKind::SignedIn.lifetime().try_into().unwrap_or_default())
        .build()
}

pub(crate) async fn form(State(console): State<Arc<Console>>) -> Response {
    form_page(&console, StatusCode::OK, "", None)
}

#[derive(Deserialize)]
pub(crate) struct SignInForm {
    /// A link's secret, a credential's token, or the whole of a credential's file.
    proof: String,
    /// The page to go on to, from the console's base.
    #[serde(default)]
    next: String,
}

#[derive(Deserialize)]
struct CredentialFile {
    token: String,
}

pub(crate) async fn sign_in(
    State(console): State<Arc<Console>>,
    Form(form): Form<SignInForm>,
) -> Response {
    let pasted = form.proof.trim_start_matches('\u{feff}').trim();
    let in_file = serde_json::from_str(pasted).map(|file: CredentialFile| file.token);
    let proof = in_file.unwrap_or_else(|_| pasted.trim_matches(['"', ',']).to_owned());
    let next = Some(&*form.next).filter(|it| it.bytes().all(|byte| byte.is_ascii_graphic()));
    let next = next.unwrap_or_default();
    match console.sessions.open(&proof).await {
        Ok(secret) => {
            let set = [(header::SET_COOKIE, cookie(&console, &secret).to_string())];
            (set, Redirect::to(&format!("{}{next}", console.base))).into_response()
        }
        Err(error) if error.is_signed_out() => {
            let notice = "That is not valid. It may have expired or been revoked, and a link works only once.";
            form_page(&console, StatusCode::UNAUTHORIZED, next, Some(notice))
        }
        Err(error) => form_page(&console, error.status(), next, Some(&error.to_string())),
    }
}

pub(crate) async fn sign_out(State(console): State<Arc<Console>>, headers: HeaderMap) -> Response {
    if let Some(secret) = session_in(&headers)
        && let Err(error) = console.sessions.close(&secret).await
        && !error.is_signed_out()
    {
        let page = Page::notice("You are still signed in", error.status(), &error.to_string());
        return layout::respond(&console.base, None, "", page.without_refresh());
    }
    let mut removal = cookie(&console, "");
    removal.make_removal();
    let to_form = Redirect::to(&format!("{}sign-in", console.base));
    ([(header::SET_COOKIE, removal.to_string())], to_form).into_response()
}

fn form_page(console: &Console, status: StatusCode, next: &str, notice: Option<&str>) -> Response {
    let takes_credentials = matches!(console.sessions, Sessions::InCluster(_));
    let body = html! {
        h1 { "Sign in" }
        @if let Some(notice) = notice { p.banner.bad role="alert" { (notice) } }
        form id="sign-in" method="post" action="sign-in" {
            input type="hidden" name="next" value=(next);
            @if takes_credentials {
                label { "Choose a credential's file" input id="credential-file" type="file"; }
                label { "Or paste its token" input name="proof" type="password" required autocomplete="current-password"; }
                button.primary { "Sign in" }
                p.muted { "Or open the link that " code { "fleetctl ui --link" } " prints." }
            } @else {
                input type="hidden" name="proof";
                p { "Press Enter where " code { "fleetctl ui" } " runs, and open the new link that it prints." }
            }
        }
    };
    (status, layout::bare(&console.base, "Sign in", body)).into_response()
}
