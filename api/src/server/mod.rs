//! Serves the API on sockets.
//!
//! `listener` accepts a connection and finds out where it has come from. `connection` speaks HTTP/1
//! or HTTP/2 on it, and `routes` authorizes each request and hands it to gRPC or the HTTP API.

mod connection;
mod console;
mod listener;
mod routes;

pub use connection::{in_process, serve};
pub use listener::Listener;
pub use routes::Routes;
