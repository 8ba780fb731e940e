//! What the records say of credentials, and of the machines that have joined.

use std::net::IpAddr;

use fleet_model::{Credential, CredentialName, Enrolment, MachineId, Revocations};

use super::Records;
use crate::Error;
use crate::key::Key;

impl Records {
    pub fn credentials(&self) -> impl Iterator<Item = (&CredentialName, &Credential)> {
        self.credentials.iter().map(|(name, entry)| (name, &entry.value))
    }

    pub fn enrolment(&self, machine: &MachineId) -> Result<Option<&Enrolment>, Error> {
        self.intact(&Key::Enrolment(machine.clone()))?;
        Ok(self.enrolments.get(machine).map(|entry| &entry.value))
    }

    pub fn enrolments(&self) -> impl Iterator<Item = (&MachineId, &Enrolment)> {
        self.enrolments.iter().map(|(machine, entry)| (machine, &entry.value))
    }

    pub fn revocations(&self) -> Revocations {
        Revocations(self.revocations.iter().map(|(id, entry)| (*id, entry.value)).collect())
    }

    /// There are none unless `fleetd init` has founded the cluster.
    pub fn controls(&self) -> impl Iterator<Item = (&MachineId, IpAddr)> {
        self.controls.iter().map(|(machine, entry)| (machine, entry.value))
    }

    /// Every machine that there is a record of, with its hostname if that is known.
    pub fn known_machines(&self) -> impl Iterator<Item = (&MachineId, &str)> {
        let alive = self.presences.iter().map(|(id, entry)| (id, entry.value.0.hostname.as_str()));
        // A live machine may have been renamed since its enrolment was written.
        let down = self.enrolments().filter(|(id, _)| self.presence(id).is_none());
        let enrolled = down.map(|(id, enrolment)| (id, enrolment.hostname.as_str()));
        alive
            .chain(enrolled)
            .chain(self.settings.keys().chain(self.roster.keys()).map(|id| (id, "")))
            .chain(self.losses.keys().map(|id| (id, "")))
    }
}
