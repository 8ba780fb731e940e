//! Machines: listing them, changing their settings, and removing them.

mod list;
mod quorum;
mod remove;
mod settings;

pub(crate) use list::{list_machines_with_reserved, reserved_on};
pub(crate) use settings::{Cordon, parse_metadata_change};
