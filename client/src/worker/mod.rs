//! A worker's link to its cluster: one connection to any control host, with mutual TLS.
//!
//! `proto/api/workers.proto` has the calls. `hosts` chooses the control host and fails over to
//! another, and the other files make the calls.

mod assignments;
mod endpoints;
mod error;
mod hosts;
mod link;

pub use error::WorkerError;
pub use hosts::ControlHosts;
pub use link::WorkerLink;
