//! Machines' accounts in an etcd that `fleetd init` has set up, and what a worker's may touch.
//!
//! A worker has one only while it, or some control host, runs fleetd 2.0.

use etcd_client::{Client, Permission, PermissionType, UserAddOptions};
use fleet_model::MachineId;

use crate::error::{Error, RefusalKind, allowing};
use crate::registry::Registry;
use crate::schema::catalog::kinds;
use crate::schema::key::{Range, Selection};
use crate::schema::kind::{AgentAccess, Share};

/// etcd's built-in user and role, which may do anything.
const ROOT: &str = "root";

struct Right {
    permission: PermissionType,
    keys: Selection,
}

/// etcd's rights are ranges of keys. The keys of texts, units and locks name no machine, so a worker
/// has its right to all of those.
fn worker_rights(machine: &MachineId) -> Vec<Right> {
    let mut rights = Vec::new();
    for kind in kinds() {
        let (permission, share) = match kind.agent {
            AgentAccess::None => continue,
            AgentAccess::LooksUp => (PermissionType::Read, Share::All),
            AgentAccess::Follows(share) => (PermissionType::Read, share),
            AgentAccess::Reports(share) | AgentAccess::Writes(share) => {
                (PermissionType::Readwrite, share)
            }
        };
        rights.push(Right { permission, keys: kind.share_of(share, machine) });
    }
    rights
}

impl Registry {
    /// Has etcd tell its clients apart from now on. The caller's own account must be open already.
    pub async fn require_accounts(&self) -> Result<(), Error> {
        self.add_user(ROOT, ROOT, Vec::new()).await?;
        let enable = |mut client: Client| async move { client.auth_enable().await };
        self.etcd.call(enable).await.map(drop)
    }

    /// A control host may do anything. A worker gets a role of its own, under its own name.
    pub async fn open_account(&self, machine: &MachineId, is_control: bool) -> Result<(), Error> {
        let user = machine.account();
        if is_control {
            self.add_user(&user, ROOT, Vec::new()).await
        } else {
            self.add_user(&user, &user, worker_rights(machine)).await
        }
    }

    /// Whether any machine but these has an account.
    pub async fn has_accounts_besides(&self, machines: &[&MachineId]) -> Result<bool, Error> {
        let list = |mut client: Client| async move { client.user_list().await };
        let expected: Vec<_> = machines.iter().map(|machine| machine.account()).collect();
        let listing = self.etcd.call(list).await?;
        Ok(listing.users().iter().any(|user| user != ROOT && !expected.contains(user)))
    }

    pub async fn close_account(&self, machine: &MachineId) -> Result<(), Error> {
        let name = &machine.account();
        let delete_user = |mut client: Client| async move { client.user_delete(name).await };
        allowing(RefusalKind::NotFound, self.etcd.call(delete_user).await)?;
        let delete_role = |mut client: Client| async move { client.role_delete(name).await };
        allowing(RefusalKind::NotFound, self.etcd.call(delete_role).await)
    }

    /// This can be repeated. The role is granted last, so a user that has it is complete.
    async fn add_user(&self, user: &str, role: &str, rights: Vec<Right>) -> Result<(), Error> {
        let get_user = |mut client: Client| async move { client.user_get(user).await };
        match self.etcd.call(get_user).await {
            Ok(known) if known.roles().iter().any(|has| has == role) => return Ok(()),
            outcome => allowing(RefusalKind::NotFound, outcome)?,
        }

        let add_user = |mut client: Client| async move {
            client.user_add(user, "", Some(UserAddOptions::new().with_no_pwd())).await
        };
        allowing(RefusalKind::AlreadyExists, self.etcd.call(add_user).await)?;
        let add_role = |mut client: Client| async move { client.role_add(role).await };
        allowing(RefusalKind::AlreadyExists, self.etcd.call(add_role).await)?;

        for Right { permission, keys } in rights {
            let Range { start, end } = self.keys.range(&keys);
            let permission = &Permission::new(permission, start).with_range_end(end);
            let grant = |mut client: Client| async move {
                client.role_grant_permission(role, permission.clone()).await
            };
            self.etcd.call(grant).await?;
        }
        let grant_role =
            |mut client: Client| async move { client.user_grant_role(user, role).await };
        self.etcd.call(grant_role).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An account gets its rights when it is opened. So a change here also needs a way to bring the
    /// accounts of existing workers up to date.
    #[test]
    fn a_worker_has_these_rights_and_no_more() {
        let show = |Right { permission, keys }| match keys {
            Selection::One(key) => format!("{permission:?} {key}"),
            Selection::Under(folder) => format!("{permission:?} {folder}*"),
            Selection::Before(folder) => format!("{permission:?} ..{folder}"),
        };
        let rights: Vec<_> = worker_rights(&"m1".parse().unwrap()).into_iter().map(show).collect();
        let expected = [
            "Readwrite alive/m1",
            "Read assignment/m1/*",
            "Read cluster",
            "Read control/*",
            "Readwrite fence/*",
            "Read global/*",
            "Read leader",
            "Read machine/m1",
            "Readwrite roster/m1",
            "Read staged/m1/*",
            "Readwrite status/m1/*",
            "Read text/*",
            "Readwrite trouble/m1",
            "Read unit/*",
            "Readwrite vacant/m1",
        ];
        assert_eq!(rights, expected);
    }
}
