//! What an operator can do from the console. Each action is confirmed on a page that shows its dry run.
//!
//! `action` names them, `dry_run` says what one would do, and `handlers` shows that and then acts.

mod action;
mod dry_run;
mod handlers;

pub(crate) use action::Kind;
pub(crate) use handlers::{confirm, perform};
