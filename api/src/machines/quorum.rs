//! Decides whether etcd can spare a member.

use std::collections::BTreeSet;

use fleet_registry::{Error, EtcdMember, MemberHealth, Registry};

use crate::error::ApiError;

/// Why a member cannot be removed.
#[derive(Debug, thiserror::Error)]
enum QuorumLoss {
    #[error("it has etcd's only member, so no quorum would be left")]
    OnlyMember,
    #[error(
        "etcd would lose its quorum. It would need {needed} of the {remaining} members that remain, and have {serving}. Down: {}. Bring that back, or remove it first",
        .down.join(", ")
    )]
    TooFewServing { needed: usize, remaining: usize, serving: usize, down: Vec<String> },
}

/// Fails if removing `leaving` would cost etcd its quorum.
pub(super) async fn check_member_removal(
    registry: &Registry,
    members: &[EtcdMember],
    leaving: &EtcdMember,
) -> Result<(), ApiError> {
    let answers = answering_members(registry).await;
    let serving = answers.iter().filter(|health| health.has_leader);
    let serving_ids = serving.map(|health| health.member).collect();
    check_quorum_without(members, &serving_ids, leaving).map_err(|loss| {
        let member = describe_member(leaving);
        ApiError::FailedPrecondition(format!("{member} cannot be removed: {loss}"))
    })
}

/// Names a lost quorum as the cause of `error`, if members answer and none has a leader.
pub(super) async fn diagnose_read_error(registry: &Registry, error: Error) -> ApiError {
    if matches!(error, Error::Unreachable(_)) {
        let answers = answering_members(registry).await;
        let has_leader = answers.iter().any(|health| health.has_leader);
        if !answers.is_empty() && !has_leader {
            return ApiError::NoQuorumForRemoval;
        }
    }
    error.into()
}

/// The health of each member that answers. One that does not is taken to be down.
async fn answering_members(registry: &Registry) -> Vec<MemberHealth> {
    let endpoints = registry.etcd_health().await;
    endpoints.into_iter().filter_map(|(_, health)| health.ok()).collect()
}

/// Fails unless most of the voters that would remain are serving now.
fn check_quorum_without(
    members: &[EtcdMember],
    serving_ids: &BTreeSet<u64>,
    leaving: &EtcdMember,
) -> Result<(), QuorumLoss> {
    if leaving.is_learner {
        return Ok(());
    }
    let voters = members.iter().filter(|member| !member.is_learner && member.id != leaving.id);
    let remaining = voters.clone().count();
    if remaining == 0 {
        return Err(QuorumLoss::OnlyMember);
    }
    let down: Vec<_> =
        voters.filter(|member| !serving_ids.contains(&member.id)).map(describe_member).collect();
    let serving = remaining - down.len();
    let needed = remaining / 2 + 1;
    if serving < needed {
        return Err(QuorumLoss::TooFewServing { needed, remaining, serving, down });
    }
    Ok(())
}

/// A control host's member has the machine's ID for a name.
fn describe_member(member: &EtcdMember) -> String {
    format!("machine {:.8} at {}", member.name, member.peer_url)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a member that is `u`p, `d`own or a `l`earner. The first is the one to remove.
    fn may_remove_first(letters: &str) -> bool {
        let mut members = Vec::new();
        let mut serving_ids = BTreeSet::new();
        for (id, letter) in (0..).zip(letters.chars()) {
            let is_learner = letter == 'l';
            members.push(EtcdMember {
                id,
                name: String::new(),
                peer_url: String::new(),
                is_learner,
            });
            if letter != 'd' {
                serving_ids.insert(id);
            }
        }
        check_quorum_without(&members, &serving_ids, &members[0]).is_ok()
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
