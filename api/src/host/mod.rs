//! What a daemon can tell or do on its own machine alone: logs, usage, metrics and commands.
//!
//! `grpc` is the face through which a control host asks for these, and `crate::peer` is the asking side.

mod cgroups;
mod enter;
mod exec;
mod grpc;
mod history;
mod journal;
mod journal_entry;
mod metrics;
mod programs;
mod terminal;
mod usage;

pub use enter::enter_unit_if_child;
pub(crate) use grpc::HostsApi;
pub(crate) use journal::Grep;
pub(crate) use metrics::scrape;
pub(crate) use programs::systemd_command;
