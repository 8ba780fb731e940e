//! Machines' accounts, in an etcd that `fleetd init` has set up, and what a worker's may touch.

use std::net::IpAddr;

use etcd_client::{Client, Permission, PermissionType, UserAddOptions};
use fleet_model::{Enrolment, MachineId};

use crate::commit::Conditional;
use crate::key::{self, Key, Range, Selection};
use crate::reports::reported_by;
use crate::{Error, Records, Registry, Scope, codec, now};

const ROOT: &str = "root";

fn worker_rights(machine: &MachineId) -> Vec<(PermissionType, Selection)> {
    // etcd's rights are ranges of keys, and those of texts, units and locks name no machine.
    let shared =
        [key::TEXTS, key::UNITS, key::CONTROLS].map(|folder| Selection::Under(folder.into()));
    let read = Scope::orders_of(machine.clone())
        .selections()
        .into_iter()
        .chain(shared)
        .chain([Selection::One(Key::Leader)]);
    let registration = [Key::Presence, Key::Roster].map(|key| Selection::One(key(machine.clone())));
    let written = reported_by(machine)
        .into_iter()
        .chain(registration)
        .chain([Selection::Under(key::FENCES.into())]);
    read.map(|keys| (PermissionType::Read, keys))
        .chain(written.map(|keys| (PermissionType::Readwrite, keys)))
        .collect()
}

/// A refusal in these words means that there was nothing left to do.
fn unless<T>(words: &str, outcome: Result<T, Error>) -> Result<(), Error> {
    match outcome {
        Err(error) if error.is_refusal_for(words) => Ok(()),
        outcome => outcome.map(drop),
    }
}

impl Registry {
    /// Has etcd tell its clients apart from now on. The caller's own account must be open.
    pub async fn require_accounts(&self) -> Result<(), Error> {
        self.add_user(ROOT, ROOT, Vec::new()).await?;
        self.etcd
            .call(|mut client: Client| async move { client.auth_enable().await })
            .await
            .map(drop)
    }

    pub async fn open_account(&self, machine: &MachineId, is_control: bool) -> Result<(), Error> {
        let user = machine.account();
        match is_control {
            true => self.add_user(&user, ROOT, Vec::new()).await,
            false => self.add_user(&user, &user, worker_rights(machine)).await,
        }
    }

    /// The role is granted last, so a user that has it is complete.
    async fn add_user(
        &self,
        user: &str,
        role: &str,
        rights: Vec<(PermissionType, Selection)>,
    ) -> Result<(), Error> {
        let etcd = &self.etcd;
        match etcd.call(|mut client: Client| async move { client.user_get(user).await }).await {
            Ok(known) if known.roles().iter().any(|has| has == role) => return Ok(()),
            outcome => unless("not found", outcome)?,
        }
        let add = |mut client: Client| async move {
            client.user_add(user, "", Some(UserAddOptions::new().with_no_pwd())).await
        };
        unless("already exists", etcd.call(add).await)?;
        unless(
            "already exists",
            etcd.call(|mut client: Client| async move { client.role_add(role).await }).await,
        )?;
        for (kind, keys) in rights {
            let Range { start, end } = self.keys.range(&keys);
            let right = &Permission::new(kind, start).with_range_end(end);
            etcd.call(|mut client: Client| async move {
                client.role_grant_permission(role, right.clone()).await
            })
            .await?;
        }
        etcd.call(|mut client: Client| async move { client.user_grant_role(user, role).await })
            .await
            .map(drop)
    }

    pub async fn close_account(&self, machine: &MachineId) -> Result<(), Error> {
        let name = machine.account();
        let name = name.as_str();
        unless(
            "not found",
            self.etcd
                .call(|mut client: Client| async move { client.user_delete(name).await })
                .await,
        )?;
        unless(
            "not found",
            self.etcd
                .call(|mut client: Client| async move { client.role_delete(name).await })
                .await,
        )
    }

    /// Stores it with the time at which the machine joined, unless it has changed since `seen`.
    pub async fn enrol(
        &self,
        seen: &Records,
        machine: &MachineId,
        enrolment: &Enrolment,
    ) -> Result<(), Error> {
        let joined = match seen.enrolment(machine)? {
            Some(known) => known.joined,
            None => seen.revocations().time_of_joining(machine, enrolment, now()),
        };
        self.store_enrolment(seen, machine, &Enrolment { joined, ..enrolment.clone() }).await
    }

    pub(crate) async fn store_enrolment(
        &self,
        seen: &Records,
        machine: &MachineId,
        enrolment: &Enrolment,
    ) -> Result<(), Error> {
        let (key, mut txn) = (Key::Enrolment(machine.clone()), self.conditional());
        if seen.enrolment(machine)?.is_some() {
            txn.if_exists(&key);
        }
        txn.if_not_written_after(&key, seen.revision).put(&key, codec::encode_enrolment(enrolment));
        self.commit_one(txn).await?.map(drop).ok_or(Error::Contended)
    }

    /// Copies live machines' hostnames and workers' addresses into their enrolments, which are
    /// what names a machine once it is down. A worker may not write its own.
    pub(crate) fn updates_of_enrolments(&self, seen: &Records) -> Vec<Conditional<'_>> {
        let mut updates = Vec::new();
        for (machine, stored) in seen.enrolments() {
            let Some(presence) = seen.presence(machine) else { continue };
            let worker_address = presence.public_ip.filter(|_| !stored.is_control);
            let current = Enrolment {
                hostname: presence.hostname.clone(),
                address: worker_address.unwrap_or(stored.address),
                feature_level: presence.feature_level,
                ..stored.clone()
            };
            if current != *stored {
                let key = Key::Enrolment(machine.clone());
                let mut update = self.conditional();
                update.if_exists(&key).if_not_written_after(&key, seen.revision);
                update.put(&key, codec::encode_enrolment(&current));
                updates.push(update);
            }
        }
        updates
    }

    /// Tells every machine of an etcd member to use, or with `None`, to use it no more.
    pub async fn announce_control(
        &self,
        machine: &MachineId,
        address: Option<IpAddr>,
    ) -> Result<(), Error> {
        let (key, mut txn) = (Key::Control(machine.clone()), self.conditional());
        match address {
            Some(address) => txn.put(&key, codec::encode_control(address)),
            None => txn.delete(&key),
        };
        self.commit_one(txn).await.map(drop)
    }

    /// Its lease is left to end by itself, so that the fence's timing holds.
    pub async fn forget_machine(&self, machine: &MachineId) -> Result<(), Error> {
        let mut txn = self.conditional();
        for key in
            [Key::Presence, Key::Roster, Key::Lost, Key::Settings, Key::Enrolment, Key::Control]
        {
            txn.delete(&key(machine.clone()));
        }
        reported_by(machine).iter().for_each(|reports| _ = txn.delete_all(reports));
        self.commit_one(txn).await.map(drop)
    }
}
