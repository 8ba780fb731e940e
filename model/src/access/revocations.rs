//! The credentials and machines whose access has been taken away, so that no restore gives it back.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use super::credential::Credential;
use super::enrolment::{Enrolment, Fingerprint};
use crate::machine::id::MachineId;
use crate::unit_file::digest::Sum;

impl Credential {
    /// What a revocation of this credential is stored under.
    pub fn fingerprint(&self) -> Fingerprint {
        let mut digest = Sha256::new();
        digest.update("credential/");
        digest.update(&self.hash);
        Sum(digest.finalize().into())
    }
}

/// When each fingerprint was last revoked, in seconds since 1970. Entries are only ever added or
/// made later, so copies can be merged in any order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revocations(pub BTreeMap<Fingerprint, u64>);

impl Revocations {
    /// The revocation of one credential.
    pub fn of_credential(credential: &Credential, now: u64) -> Self {
        Self(BTreeMap::from([(credential.fingerprint(), now)]))
    }

    /// The removal of one machine. It is never before the joining, whatever the clocks say.
    pub fn of_machine(machine: &MachineId, enrolment: &Enrolment, now: u64) -> Self {
        let removed_at = now.max(enrolment.joined);
        Self(BTreeMap::from([(enrolment.fingerprint(machine), removed_at)]))
    }

    /// Adds the other's entries, and keeps the later time where both have one.
    pub fn merge(&mut self, other: &Self) {
        let Self(newer) = other.missing_from(self);
        self.0.extend(newer);
    }

    /// The entries that `other` lacks, or has only with an earlier time.
    pub fn missing_from(&self, other: &Self) -> Self {
        let mut missing = BTreeMap::new();
        for (&fingerprint, &revoked_at) in &self.0 {
            if other.0.get(&fingerprint).is_none_or(|&known| known < revoked_at) {
                missing.insert(fingerprint, revoked_at);
            }
        }
        Self(missing)
    }

    /// Whether the credential has been revoked.
    pub fn covers_credential(&self, credential: &Credential) -> bool {
        self.0.contains_key(&credential.fingerprint())
    }

    /// Whether the machine has been removed since this enrolment. The time matters, because a
    /// machine that was removed may join again with a new token, and with the same key.
    pub fn covers_machine(&self, machine: &MachineId, enrolment: &Enrolment) -> bool {
        let removed_at = self.time_of_removal(machine, enrolment);
        removed_at.is_some_and(|removed_at| enrolment.joined <= removed_at)
    }

    /// The time to note for a machine that joins now. It is after its removal, whatever the clocks
    /// say.
    pub fn time_of_joining(&self, machine: &MachineId, enrolment: &Enrolment, now: u64) -> u64 {
        match self.time_of_removal(machine, enrolment) {
            Some(removed_at) => now.max(removed_at.saturating_add(1)),
            None => now,
        }
    }

    fn time_of_removal(&self, machine: &MachineId, enrolment: &Enrolment) -> Option<u64> {
        self.0.get(&enrolment.fingerprint(machine)).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removal_covers_every_earlier_joining_and_no_later_one() {
        let machine = "m1".parse().unwrap();
        let joined_at = |joined| Enrolment {
            is_control: false,
            lineage: None,
            public_key: vec![1],
            address: [10, 0, 0, 1].into(),
            hostname: String::new(),
            expires: 0,
            joined,
            feature_level: Default::default(),
        };
        let mut revoked = Revocations::of_machine(&machine, &joined_at(50), 100);
        let rejoined = joined_at(revoked.time_of_joining(&machine, &joined_at(0), 90));
        assert!(revoked.covers_machine(&machine, &joined_at(0)));
        assert!(!revoked.covers_machine(&machine, &rejoined));

        let first = revoked.clone();
        revoked.merge(&Revocations::of_machine(&machine, &rejoined, 95));
        revoked.merge(&first);
        assert!(revoked.covers_machine(&machine, &rejoined));
    }
}
