//! Tests of the diff and the report together, on plain values.

mod decisions;
pub(crate) mod host;
mod preparing;
