//! The user and the groups that systemd runs a unit as, so that its health check has no more rights.
//!
//! systemd is asked, and not the unit's file, because drop-ins, specifiers and `DynamicUser=` count.

use std::collections::BTreeMap;
use std::io;

use fleet_model::SystemdName;
use nix::unistd::{Gid, Group, Uid, User, getgrouplist};

use crate::settings::SystemdScope;
use crate::systemd::tools::systemctl;

const PROPERTIES: &str = "User,Group,SupplementaryGroups,DynamicUser,UID,GID";

/// Whom a unit runs as.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Account {
    /// The unit names no user or group, so it runs as fleetd does.
    SameAsDaemon,
    Other {
        uid: Uid,
        gid: Gid,
        groups: Vec<Gid>,
    },
}

impl Account {
    /// It fails if the account cannot be told. The check must then not run at all.
    pub async fn of(unit: &SystemdName) -> io::Result<Self> {
        let show = ["show", "--property", PROPERTIES, "--", unit.as_str()];
        let properties = systemctl(SystemdScope::System, &show).await?;
        // Users may come from a directory service, which can be slow.
        tokio::task::spawn_blocking(move || Self::from_properties(&properties)).await?
    }

    fn from_properties(text: &str) -> io::Result<Self> {
        let properties: BTreeMap<_, _> =
            text.lines().filter_map(|line| line.split_once('=')).collect();
        let get = |name| properties.get(name).copied().filter(|value| !value.is_empty());
        let is_dynamic = get("DynamicUser") == Some("yes");
        let names_none = ["User", "Group", "SupplementaryGroups"].map(get) == [None; 3];
        if names_none && !is_dynamic {
            return Ok(Self::SameAsDaemon);
        }
        // systemd knows the numbers only once it has started a process of the unit.
        let number = |name| get(name)?.parse::<u32>().ok().filter(|id| *id != u32::MAX);
        let uid = match (number("UID"), get("User")) {
            (Some(uid), _) => Uid::from_raw(uid),
            (None, _) if is_dynamic => return Err(unknown("dynamic user")),
            (None, Some(name)) => user_id(name)?,
            (None, None) => Uid::effective(),
        };
        let user = User::from_uid(uid)?;
        let gid = match (number("GID"), get("Group")) {
            (Some(gid), _) => Gid::from_raw(gid),
            (None, Some(name)) => group_id(name)?,
            (None, None) => user.as_ref().ok_or_else(|| unknown("group"))?.gid,
        };
        let mut groups = match user {
            Some(user) => getgrouplist(&std::ffi::CString::new(user.name)?, gid)?,
            None => vec![gid],
        };
        for name in get("SupplementaryGroups").unwrap_or_default().split_whitespace() {
            groups.push(group_id(name)?);
        }
        Ok(Self::Other { uid, gid, groups })
    }

    /// The words that make the command after them run under this account.
    pub fn command_prefix(&self) -> Vec<String> {
        let Self::Other { uid, gid, groups } = self else { return Vec::new() };
        let groups: Vec<_> = groups.iter().map(ToString::to_string).collect();
        vec![
            "setpriv".into(),
            format!("--reuid={uid}"),
            format!("--regid={gid}"),
            format!("--groups={}", groups.join(",")),
            "--".into(),
        ]
    }
}

fn unknown(what: &str) -> io::Error {
    io::Error::other(format!("the unit's {what} is not known"))
}

fn user_id(name: &str) -> io::Result<Uid> {
    if let Ok(number) = name.parse() {
        return Ok(Uid::from_raw(number));
    }
    Ok(User::from_name(name)?.ok_or_else(|| unknown(&format!("user {name}")))?.uid)
}

fn group_id(name: &str) -> io::Result<Gid> {
    if let Ok(number) = name.parse() {
        return Ok(Gid::from_raw(number));
    }
    Ok(Group::from_name(name)?.ok_or_else(|| unknown(&format!("group {name}")))?.gid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_that_cannot_be_told_is_an_error_and_never_root() {
        for text in ["User=no-such-user\nUID=[not set]", "DynamicUser=yes\nUID=[not set]"] {
            assert!(Account::from_properties(text).is_err(), "{text}");
        }
        let plain = Account::from_properties("User=\nDynamicUser=no\nUID=[not set]");
        assert_eq!(plain.unwrap(), Account::SameAsDaemon);
        let dynamic = Account::from_properties("DynamicUser=yes\nUID=61999\nGID=61999").unwrap();
        let prefix = dynamic.command_prefix().join(" ");
        assert_eq!(prefix, "setpriv --reuid=61999 --regid=61999 --groups=61999 --");
    }
}
