//! The HTTP face: version 1 of fleet's HTTP API, and the probes and metrics.
//!
//! The API is kept for fleet's clients, so it follows fleet where that differs from the gRPC API.

mod discovery;
mod error;
mod json;
mod machines;
mod metrics;
mod page;
mod probes;
mod recent_stops;
mod router;
mod services;
mod state;
mod unit_states;
mod units;

pub(crate) use error::HttpError;
pub(crate) use router::router;
