//! The certificates of a cluster that `fleetd init` has founded, and each host's share of them.

mod authority;
mod identity;
mod server;
mod token;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use fleet_model::MachineId;

pub use authority::{Applicant, Authority, Validity};
pub use identity::{Identity, write_whole};
pub use server::{ServerFiles, is_control_host};
pub use token::JoinToken;

/// Only control hosts' certificates have this name, so a worker cannot pass for one.
pub const CONTROL_NAME: &str = "control.fleet.internal";
/// The common name of etcd's certificates, and the only one that its members accept as a peer.
pub const ETCD_NAME: &str = "fleet-etcd";
pub const API_PORT: u16 = 49153;

pub fn machine_name(id: &MachineId) -> String {
    format!("{id}.machine.fleet.internal")
}

fn url(address: IpAddr, port: u16) -> String {
    format!("https://{}", SocketAddr::new(address, port))
}

pub fn api_url(address: IpAddr) -> String {
    url(address, API_PORT)
}

pub fn etcd_url(address: IpAddr) -> String {
    url(address, 2379)
}

pub fn etcd_peer_url(address: IpAddr) -> String {
    url(address, 2380)
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {}", .0.display(), .1)]
    File(PathBuf, String),
    #[error("a certificate cannot be made: {0}")]
    Making(#[from] rcgen::Error),
    #[error("{0}")]
    Malformed(String),
}

impl Error {
    fn at<E: ToString>(path: impl Into<PathBuf>) -> impl FnOnce(E) -> Self {
        move |cause| Self::File(path.into(), cause.to_string())
    }
}
