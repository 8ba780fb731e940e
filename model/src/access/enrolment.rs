//! The record that a machine gets when it joins the cluster.

use std::net::IpAddr;

use crate::feature_level::FeatureLevel;

/// A machine that has joined. Whoever has its key gets a new certificate for the asking.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Enrolment {
    /// The machine is a control host, and not a worker.
    pub is_control: bool,
    pub public_key: Vec<u8>,
    pub address: IpAddr,
    pub hostname: String,
    /// This is when its latest certificate expires, in seconds since 1970.
    pub expires: u64,
    /// This is when it first joined, in seconds since 1970. The registry sets it.
    pub joined: u64,
    /// This was its daemon's level when it was last seen. Unlike a presence, it outlasts downtime.
    pub feature_level: FeatureLevel,
}
