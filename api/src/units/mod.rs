//! Units: commands, listings, progress, status, usage, and the import from fleet v1.

mod exec;
mod execute;
mod explain;
mod filter;
mod follow;
mod import;
mod inspect;
mod list;
mod parse;
mod progress;
mod rows;
mod search;
mod states;
mod usage;

pub(crate) use filter::UnitFilter;
pub(crate) use inspect::InspectStream;
pub(crate) use list::list_units_in;
pub(crate) use parse::{parse_commands, parse_contents, parse_spec};
pub(crate) use rows::unit_rows;
