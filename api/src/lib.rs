//! The API: one service, and a thin face on it for each protocol.

mod error;
mod execute;
mod explain;
mod follow;
mod grpc;
mod http;
mod import;
mod listing;
mod operations;
mod recovery;
mod serve;
mod service;
mod settings;
mod stacks;

pub use serve::{Listener, Routes, in_process, serve};
pub use service::Service;
