//! The API: one service, and a thin face on it for each protocol.

mod error;
mod execute;
mod explain;
mod follow;
mod grpc;
mod http;
mod import;
mod listing;
mod metadata;
mod serve;
mod service;

pub use serve::{Listener, in_process, serve};
pub use service::Service;
