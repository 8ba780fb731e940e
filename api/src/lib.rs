//! The API: one service, and a thin face on it for each protocol.

mod access;
mod credentials;
mod enrolment;
mod error;
mod execute;
mod explain;
mod follow;
mod grpc;
mod http;
mod import;
mod listener;
mod listing;
mod operations;
mod recovery;
mod serve;
mod service;
mod settings;
mod stacks;

pub use listener::Listener;
pub use serve::{Routes, in_process, serve};
pub use service::{Daemon, Service};
