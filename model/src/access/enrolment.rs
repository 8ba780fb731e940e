//! The record that a machine gets when it joins the cluster.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use sha2::{Digest, Sha256};

use crate::feature_level::FeatureLevel;
use crate::machine::id::MachineId;
use crate::unit_file::digest::Sum;

/// A digest that stands for one token, or for one machine with one key, and gives neither away.
pub type Fingerprint = Sum<32>;

/// Where a key comes from that has replaced another. The key's certificate says this too, so a
/// machine is recognised even by an enrolment that was backed up before the replacement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyLineage {
    /// The fingerprint of the machine with the key that it joined with.
    pub origin: Fingerprint,
    /// How many replacements have led from that key to this one.
    pub replacements: u32,
}

impl fmt::Display for KeyLineage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.origin, self.replacements)
    }
}

impl FromStr for KeyLineage {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (origin, replacements) = text.split_once('/')?;
            Some(Self { origin: origin.parse().ok()?, replacements: replacements.parse().ok()? })
        };
        parse().ok_or("it is not the lineage of a key")
    }
}

/// A machine that has joined. Whoever has its key gets a new certificate for the asking.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Enrolment {
    /// The machine is a control host, and not a worker.
    pub is_control: bool,
    pub public_key: Vec<u8>,
    /// The key that the machine joined with has none.
    pub lineage: Option<KeyLineage>,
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
    /// What the removal of this machine is stored under. It stays the same when the key is replaced.
    pub fn fingerprint(&self, machine: &MachineId) -> Fingerprint {
        if let Some(lineage) = self.lineage {
            return lineage.origin;
        }
        let mut digest = Sha256::new();
        digest.update(format!("machine/{machine}/"));
        digest.update(&self.public_key);
        Sum(digest.finalize().into())
    }

    /// The lineage of the key that replaces this one.
    pub fn next_lineage(&self, machine: &MachineId) -> KeyLineage {
        let so_far = self.lineage.map_or(0, |lineage| lineage.replacements);
        KeyLineage { origin: self.fingerprint(machine), replacements: so_far.saturating_add(1) }
    }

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
