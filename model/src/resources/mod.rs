//! Amounts of memory, CPU and counted things: what machines offer and units reserve.

pub(crate) mod amounts;
pub(crate) mod quantity;
pub(crate) mod resource;
