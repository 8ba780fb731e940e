//! The credentials and machines whose access has been taken away, so that no restore gives it back.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use crate::unit_file::Sum;
use crate::{Credential, Enrolment, MachineId};

/// Stands for one token, or for one machine with one key, and gives neither away.
pub type Fingerprint = Sum<32>;

impl Credential {
    pub fn fingerprint(&self) -> Fingerprint {
        Sum(Sha256::new().chain_update("credential/").chain_update(&self.hash).finalize().into())
    }
}

impl Enrolment {
    pub fn fingerprint(&self, machine: &MachineId) -> Fingerprint {
        let named = Sha256::new().chain_update(format!("machine/{machine}/"));
        Sum(named.chain_update(&self.public_key).finalize().into())
    }
}

/// When each was last revoked, in seconds since 1970. Entries are only ever added or made later,
/// so copies can be merged in any order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revocations(pub BTreeMap<Fingerprint, u64>);

impl Revocations {
    pub fn of_credential(credential: &Credential, now: u64) -> Self {
        Self([(credential.fingerprint(), now)].into())
    }

    pub fn of_machine(machine: &MachineId, enrolment: &Enrolment, now: u64) -> Self {
        Self([(enrolment.fingerprint(machine), now.max(enrolment.joined))].into())
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.extend(other.missing_from(self).0);
    }

    /// The entries that `other` lacks, or has only with an earlier time.
    pub fn missing_from(&self, other: &Self) -> Self {
        let missing = self.0.iter().filter(|(subject, at)| other.0.get(subject) < Some(at));
        Self(missing.map(|(subject, at)| (*subject, *at)).collect())
    }

    pub fn covers_credential(&self, credential: &Credential) -> bool {
        self.0.contains_key(&credential.fingerprint())
    }

    /// A machine that was removed may join again with a new token, and with the same key.
    pub fn covers_machine(&self, machine: &MachineId, enrolment: &Enrolment) -> bool {
        self.0.get(&enrolment.fingerprint(machine)).is_some_and(|at| enrolment.joined <= *at)
    }

    /// The time to note for a machine that joins now. It is after its removal, whatever the clocks say.
    pub fn time_of_joining(&self, machine: &MachineId, enrolment: &Enrolment, now: u64) -> u64 {
        self.0.get(&enrolment.fingerprint(machine)).map_or(now, |at| now.max(at.saturating_add(1)))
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
