//! What systemd would make of a unit file, worked out without systemd.
//!
//! Hosts may run any version, so whatever one of the versions in the catalog accepts is accepted.
//!
//! `review.rs` is the entry. It looks up each option in `catalog.rs`, has `values.rs` judge the
//! value, and then applies the rules in `whole_unit.rs`. The other files each mimic one piece of
//! systemd's grammar.

pub(crate) mod calendar;
pub(crate) mod catalog;
mod command;
mod messages;
mod numbers;
pub(crate) mod review;
mod specifiers;
mod split;
mod types;
mod values;
mod whole_unit;

pub use review::review;
