//! How programs reach fleetd: dialling, TLS, and the typed client of the gRPC API.
//!
//! Fill in a [`Config`], make a [`Client`] of it, and call its methods. To follow a stream through
//! a restart of fleetd, read it through a [`Subscription`]. Nothing here prints.
//!
//! A worker's daemon reaches the control hosts through a [`WorkerLink`].
//!
//! A new RPC gets a method in `rpc/`, which gives it a deadline and a typed [`Error`].

mod client;
mod config;
pub mod decode;
mod dial;
mod endpoint;
mod error;
pub mod plan;
mod rpc;
mod secret_keys;
mod subscription;
mod tls;
mod worker;

pub use client::Client;
pub use config::{Config, ConfigError, RequestObserver};
pub use dial::{Dialer, Stream, Tunnel, through_tunnel};
pub use endpoint::Endpoint;
pub use error::{Error, Route, Server};
pub use secret_keys::{SecretKeyError, SecretKeys};
pub use subscription::{MAX_OUTAGE, Subscription};
pub use tls::{Pem, Tls};
/// The messages of a streaming call. Read them with [`Client::next`], which has a deadline.
pub use tonic::Streaming;
pub use worker::{ControlHosts, WorkerError, WorkerLink};
