//! Requests to etcd, and looking after etcd itself.

mod accounts;
mod backpressure;
pub(crate) mod client;
pub(crate) mod health;
pub(crate) mod http;
pub(crate) mod leader;
pub(crate) mod list;
pub(crate) mod members;
pub(crate) mod settings;
pub(crate) mod space;
pub(crate) mod transaction;
pub(crate) mod watch;
