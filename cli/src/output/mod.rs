//! How things are printed. Nothing here decides anything.
//!
//! Commands print lines with `say!`, to standard output, and `complain!`, to standard error.
//! Users' text may hold escape codes, so `stream` is the only way out, and it takes [`SafeText`].

pub(crate) mod diff;
mod error;
pub(crate) mod format;
pub(crate) mod json;
pub(crate) mod moves;
pub(crate) mod problems;
pub(crate) mod relay;
pub(crate) mod rollout_progress;
pub(crate) mod rollouts;
pub(crate) mod runs;
mod safe_text;
mod spinner;
mod stream;
pub(crate) mod table;
mod write;

pub(crate) use error::{describe, describe_client_error, print_error, print_usage_error};
pub(crate) use safe_text::SafeText;
pub(crate) use spinner::Spinner;
pub(crate) use stream::{Content, Reader, Stream};
pub(crate) use write::{complain, print, print_file, print_line, say};
