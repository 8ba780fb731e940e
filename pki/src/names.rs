//! The names in the cluster's certificates, and the URLs at which hosts present them.

use std::net::{IpAddr, SocketAddr};

use fleet_model::MachineId;

/// Only control hosts' certificates have this name, so a worker cannot pass for one.
pub const CONTROL_NAME: &str = "control.fleet.internal";
/// The common name of etcd's certificates, and the only one that its members accept as a peer.
pub const ETCD_NAME: &str = "fleet-etcd";
/// The port at which every host serves the API over TLS.
pub const API_PORT: u16 = 49153;

/// How the URI begins in which a certificate gives the lineage of its key.
pub(crate) const LINEAGE_SCHEME: &str = "fleet-key:";

const MACHINE_SUFFIX: &str = ".machine.fleet.internal";
const ETCD_CLIENT_PORT: u16 = 2379;
const ETCD_PEER_PORT: u16 = 2380;

/// The name in one machine's certificate. It is checked in TLS, and never looked up in DNS.
pub fn machine_name(id: &MachineId) -> String {
    format!("{id}{MACHINE_SUFFIX}")
}

/// The reverse of [`machine_name`].
pub(crate) fn machine_in(name: &str) -> Option<MachineId> {
    name.strip_suffix(MACHINE_SUFFIX)?.parse().ok()
}

/// The URL of the API on the host with that address.
pub fn api_url(address: IpAddr) -> String {
    url(address, API_PORT)
}

/// The URL at which clients reach a control host's etcd member.
pub fn etcd_url(address: IpAddr) -> String {
    url(address, ETCD_CLIENT_PORT)
}

/// The URL at which the other members reach a control host's etcd member.
pub fn etcd_peer_url(address: IpAddr) -> String {
    url(address, ETCD_PEER_PORT)
}

fn url(address: IpAddr, port: u16) -> String {
    format!("https://{}", SocketAddr::new(address, port))
}
