//! The web console, which control hosts serve over TLS and `fleetctl ui` on loopback.
//!
//! It is a client of the API like any other. Each page is rendered from calls that are made as the
//! viewer, so the API alone decides what a role may see and do. Pages are written with maud, which
//! escapes all text. The scripts in `assets/` fetch a page again to keep it live, and add logs, events
//! and plots. They never turn a string into HTML.
//!
//! A request passes `guard` and `sign_in`, and `server` routes it to `pages`, `actions` or `streams`.
//!
//! To add a page, write a handler in `pages/` that returns a `Page`, name its address in `links`, and
//! route it in `server`. To add an action, give it a variant in `actions/action.rs`.

mod actions;
mod assets;
mod error;
mod guard;
mod layout;
mod links;
mod page;
mod pages;
mod server;
mod sessions;
mod settings;
mod sign_in;
mod streams;
mod viewer;
mod widgets;

pub use sessions::{LocalSessions, Sessions};
pub use settings::Console;
pub use sign_in::SignedIn;
