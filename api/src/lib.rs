//! The API: one service, and a thin face on it for each protocol.

mod access;
mod credentials;
mod doctor;
mod enrolment;
mod error;
mod events;
mod execute;
mod explain;
mod follow;
mod grpc;
mod http;
mod import;
mod inspect;
mod listener;
mod listing;
mod operations;
mod overview;
mod quorum;
mod recovery;
mod renderer;
mod revocations;
mod serve;
mod service;
mod settings;
mod space;
mod stacks;

pub use listener::Listener;
pub use serve::{Routes, in_process, serve};
pub use service::{Daemon, Service};
