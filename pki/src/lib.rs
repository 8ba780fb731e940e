//! The certificates of a cluster that `fleetd init` has created, and each host's share of them.
//!
//! The cluster has one certificate authority, whose key every control host holds. It signs one
//! certificate for each host, and one more for each control host's etcd member.
//!
//! The keys that encrypt secrets are in `keyring.rs`.

mod authority;
mod certificate;
mod error;
mod files;
mod identity;
mod keyring;
mod names;
mod rotation;
mod server;
mod token;

pub use authority::{Applicant, Authority};
pub use certificate::{CertifiedHost, Validity, split_certificates};
pub use error::{Error, FileError, KeyringError};
pub use files::write_atomically;
pub use identity::{Identity, Mark};
pub use keyring::Keyring;
pub use names::{
    API_PORT, CONTROL_NAME, ETCD_NAME, api_url, etcd_peer_url, etcd_url, machine_name,
};
pub use rotation::ReplacementRequest;
pub use server::ServerFiles;
pub use token::JoinToken;
