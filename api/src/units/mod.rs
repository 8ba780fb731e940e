//! Units: commands, listings, progress, logs, and the import from fleet v1.

mod execute;
mod explain;
mod follow;
mod import;
mod inspect;
mod list;
mod parse;
mod progress;

pub(crate) use inspect::InspectStream;
pub(crate) use list::list_units_in;
pub(crate) use parse::{parse_commands, parse_contents, parse_spec};
