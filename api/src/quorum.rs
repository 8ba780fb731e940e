//! Whether etcd can spare a member.

use std::collections::BTreeSet;

use fleet_registry::{Error, EtcdMember, Registry};

use crate::error::ApiError;

/// Why etcd would have no quorum without `leaving`, if so. `up` has the members that serve now.
fn objection(members: &[EtcdMember], up: &BTreeSet<u64>, leaving: &EtcdMember) -> Option<String> {
    if leaving.is_learner {
        return None;
    }
    let voters = members.iter().filter(|member| !member.is_learner && member.id != leaving.id);
    let (serving, down): (Vec<_>, Vec<_>) = voters.partition(|member| up.contains(&member.id));
    let total = serving.len() + down.len();
    let needed = total / 2 + 1;
    if serving.len() >= needed {
        return None;
    }
    if total == 0 {
        return Some("it has etcd's only member, so no quorum would be left".into());
    }
    let down: Vec<_> = down.iter().map(|member| describe(member)).collect();
    Some(format!(
        "etcd would lose its quorum. It would need {needed} of the {total} members that remain, and have {}. Down: {}. Bring that back, or remove it first",
        serving.len(),
        down.join(", ")
    ))
}

/// A control host's member has the machine's ID for a name.
fn describe(member: &EtcdMember) -> String {
    format!("machine {:.8} at {}", member.name, member.peer_url)
}

/// Fails if removing that member would cost etcd its quorum.
pub(crate) async fn check_removal(
    registry: &Registry,
    members: &[EtcdMember],
    leaving: &EtcdMember,
) -> Result<(), ApiError> {
    let answers = registry.etcd_health().await.into_iter().filter_map(|(_, health)| health.ok());
    let up = answers.filter(|health| health.has_leader).map(|health| health.member).collect();
    match objection(members, &up, leaving) {
        None => Ok(()),
        Some(why) => {
            Err(ApiError::Conflict(format!("{} cannot be removed: {why}", describe(leaving))))
        }
    }
}

/// Names a lost quorum as the cause of `error`, if members answer and none has a leader.
pub(crate) async fn explain(registry: &Registry, error: Error) -> ApiError {
    if !matches!(error, Error::Unreachable(_)) {
        return error.into();
    }
    let health = registry.etcd_health().await;
    let answers: Vec<_> = health.iter().filter_map(|(_, health)| health.as_ref().ok()).collect();
    if answers.is_empty() || answers.iter().any(|health| health.has_leader) {
        return error.into();
    }
    ApiError::Unavailable(
        "etcd has lost its quorum, so no machine can be removed. Start the other control hosts. If they are gone for good, run `fleetd recover` on one that is left".into(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter for each member: `u`p, `d`own or `l`earner. The first is the one to remove.
    fn may_remove_first(letters: &str) -> bool {
        let member = |(id, letter)| EtcdMember {
            id,
            name: String::new(),
            peer_url: String::new(),
            is_learner: letter == 'l',
        };
        let members: Vec<_> = (0..).zip(letters.chars()).map(member).collect();
        let up = (0..).zip(letters.chars()).filter(|(_, letter)| *letter != 'd');
        objection(&members, &up.map(|(id, _)| id).collect(), &members[0]).is_none()
    }

    #[test]
    fn a_member_may_go_if_most_of_the_remaining_voters_are_up() {
        for letters in ["uu", "uuu", "duu", "uuuud", "duuud", "luud"] {
            assert!(may_remove_first(letters), "{letters}");
        }
        for letters in ["u", "ul", "uud", "uudl", "uuudd"] {
            assert!(!may_remove_first(letters), "{letters}");
        }
    }
}
