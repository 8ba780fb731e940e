//! Carries out the diff's steps, and observes what systemd does.
//!
//! The driver queues jobs and never waits for one. Each file here adds one group of methods to
//! [`Driver`], and calls only those of the files before it in this list: `context`, `observe`,
//! `uninstall`, `reload`, `ownership`, `install`, `stop`, `preload`, `sockets`, `start`, `switch`,
//! `signals`, `batch`.

mod batch;
mod client;
mod context;
mod error;
mod install;
mod observe;
mod ownership;
mod preload;
mod reload;
mod runs;
mod signals;
mod sockets;
mod start;
mod stop;
mod switch;
mod uninstall;

pub(crate) use client::SystemdClient;
pub(crate) use context::Driver;
pub(crate) use error::StepError;
