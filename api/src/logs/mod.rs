//! Merges the journals of units from all the machines that have or have had them.
//!
//! `selection` decides which units and machines a request is about, `past` gathers what they have
//! written, and `follow` goes on from there. Each machine's side is in `host/journal.rs`.

mod follow;
mod past;
mod request;
mod selection;
