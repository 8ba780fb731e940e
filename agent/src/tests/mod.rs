//! Tests of the diff and the report together, on plain values.

mod booting;
mod decisions;
pub(crate) mod host;
mod preparing;
mod services;
