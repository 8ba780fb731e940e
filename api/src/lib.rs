//! The API: one service, and a thin face on it for each protocol.

mod error;
mod execute;
mod explain;
mod follow;
mod grpc;
mod listing;
mod serve;
mod service;

pub use serve::{Listener, serve};
pub use service::Service;
