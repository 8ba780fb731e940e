//! The API: one [`Service`], with gRPC and fleet's HTTP v1 as thin faces on it.
//!
//! A request is accepted in `server`, authorized in `access`, and decoded in `grpc` or `http`. It
//! ends in a method of [`Service`]. Those methods are grouped by subject, as the `.proto` files are:
//! `units`, `machines`, `operations`, `stacks`, `secrets`, `services`, `jobs`, `access`, `recovery`,
//! `events`, `logs`, `overview` and `doctor`. The calls that workers make have a gRPC service of their
//! own, in `workers`. So do those that a control host makes to any machine, in `host`.
//!
//! # Adding an RPC
//!
//! 1. Declare it in `proto/api/service.proto`, and its messages in the file of its subject.
//! 2. Add a method to [`Service`] in the module of that subject.
//!    - If it only reads, it takes its records from `cache.rs`.
//!    - If it writes, it reads the registry itself, stores on the condition that what it read has
//!      not changed (`conflict.rs`), and hands the registry an audit (`events.rs`).
//!    - If it stores unit text, or anything that an older daemon does not know, it first checks
//!      the cluster's feature level. `access/rotation.rs` and `units/execute.rs` are examples.
//! 3. Call the method from `grpc.rs`.
//! 4. Say who may call it in `tests/cluster/access.rs`. Unless that is admins alone, say so in
//!    `access/authorization.rs` too.
//!    If its answer holds unit text, variables or logs, ask `Caller::require_read` first.
//! 5. List it in `docs/reference/api.md`.

mod access;
mod advice;
mod blocking;
mod cache;
mod conflict;
mod convert;
mod daemon;
mod directory;
mod doctor;
mod error;
mod events;
mod feature_level;
mod grpc;
mod host;
mod http;
mod jobs;
mod logs;
mod machines;
mod operations;
mod overview;
mod peer;
mod recovery;
mod secrets;
mod server;
mod service;
mod services;
mod stacks;
mod unit_history;
mod units;
mod waits;
mod workers;

pub use daemon::{Daemon, PortState};
pub use host::enter_unit_if_child;
pub use server::{Listener, Routes, in_process, serve};
pub use service::Service;
