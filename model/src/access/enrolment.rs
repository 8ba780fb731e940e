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

impl Enrolment {
    /// Whether the machine talks to etcd itself. A worker does so only at the first feature level.
    pub fn needs_etcd_account(&self) -> bool {
        self.is_control || self.feature_level == FeatureLevel::FIRST
    }

    /// Whether every control host among these, alive or not, has a fleetd that can serve workers. A
    /// worker that depended on only some of them could not fail over to the others.
    pub fn all_hosts_serve_workers<'a>(enrolments: impl Iterator<Item = &'a Self>) -> bool {
        let controls = enrolments.filter(|enrolment| enrolment.is_control);
        let lowest = controls.map(|enrolment| enrolment.feature_level).min();
        lowest.is_some_and(|level| level > FeatureLevel::FIRST)
    }
}
