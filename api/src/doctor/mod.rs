//! The checks of `fleetctl doctor`.
//!
//! `diagnose` gathers the facts. The other modules judge them, with no I/O, and say what to do.

mod certificates;
mod check;
mod cluster;
mod diagnose;
mod etcd;
mod jobs;

pub(crate) use certificates::CertificateFile;
