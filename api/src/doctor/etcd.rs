//! What is well and what is not, of etcd.

use std::collections::BTreeSet;

use fleet_proto::v1::Finding;
use fleet_proto::v1::finding::Level;
use fleet_registry::{Error, EtcdMember, MemberHealth};

use super::findings::{finding, fine, or_fine};
use crate::space::HOW_TO_FREE_SPACE;

/// The first releases that check a user's rights in every part of a transaction. They also have
/// the fixes for lost watch events, stale reads and leases that are revoked by mistake.
const SOUND_FROM: [[u32; 3]; 3] = [[3, 4, 44], [3, 5, 30], [3, 6, 11]];
const FULL_AT_PERCENT: u64 = 80;

fn version(text: &str, has_workers: bool) -> Finding {
    let numbers: Vec<u32> = text.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    let fix =
        SOUND_FROM.iter().find(|sound| numbers.get(..2).is_none_or(|series| series <= &sound[..2]));
    match fix.filter(|sound| numbers[..] < sound[..]) {
        None => fine("etcd version", text),
        Some([major, minor, patch]) => {
            let harm = if has_workers {
                "root on a worker can get round its rights and write any key (CVE-2026-33343)"
            } else {
                "it has known faults in its watches, leases and checks of rights"
            };
            finding(
                "etcd version",
                Level::Warning,
                format!("{text}: unless your distribution has mended it, {harm}"),
                &format!("Upgrade to {major}.{minor}.{patch} or later, one member at a time"),
            )
        }
    }
}

fn quota(health: &MemberHealth) -> Finding {
    let quota = health.quota_or_default();
    let note = if health.quota.is_none() { ", if it has the default quota" } else { "" };
    let percent = health.bytes * 100 / quota;
    let detail = format!("{} MiB, or {percent}% of {} MiB{note}", health.bytes >> 20, quota >> 20);
    if health.alarms.iter().any(|alarm| alarm.contains("NOSPACE")) {
        let detail = format!("out of space, so things can only be deleted: {detail}");
        finding("etcd quota", Level::Problem, detail, HOW_TO_FREE_SPACE)
    } else if percent >= FULL_AT_PERCENT {
        finding("etcd quota", Level::Warning, detail, HOW_TO_FREE_SPACE)
    } else {
        fine("etcd quota", detail)
    }
}

pub(super) fn open_to_anyone() -> Finding {
    finding(
        "etcd access",
        Level::Warning,
        "etcd is open: whoever can connect to it can run anything, as root, on every machine",
        "Require TLS and accounts, as docs/operations.md shows for your own etcd",
    )
}

pub(super) fn never_compacted() -> Finding {
    finding(
        "etcd history",
        Level::Warning,
        "it has never been compacted, so etcd grows until it is full",
        "Set etcd_compact_after in fleet.conf, or etcd's own --auto-compaction-retention",
    )
}

/// `all_answer` says that every member has, under some address.
fn fault(
    endpoint: &str,
    health: &Result<MemberHealth, Error>,
    all_answer: bool,
) -> Option<Finding> {
    let (cause, advice) = match health {
        // Newer releases tell only root how they are.
        Err(error) if error.is_denial() => return None,
        Err(_) if all_answer => {
            return Some(finding(
                "etcd health",
                Level::Warning,
                format!("{endpoint} is no member"),
                "Set etcd_servers to the members alone",
            ));
        }
        Err(error) => (
            error.to_string(),
            "Start that member. If its data is gone, run `fleetd join` there, or `fleetd recover` if no quorum is left. If its host is gone, run `fleetctl remove-machine`",
        ),
        Ok(health) if !health.has_leader => (
            format!("{endpoint} has no quorum"),
            "Start the other members. If they are gone for good, run `fleetd recover` on this one's host",
        ),
        Ok(health) => (
            format!(
                "{endpoint}: {}",
                health.alarms.iter().find(|alarm| !alarm.contains("NOSPACE"))?
            ),
            "See that member's log",
        ),
    };
    Some(finding("etcd health", Level::Problem, cause, advice))
}

fn size(members: &[EtcdMember]) -> Option<Finding> {
    let voters = members.iter().filter(|member| !member.is_learner).count();
    let (detail, advice) = match members.iter().find(|member| member.is_learner) {
        Some(learner) => (
            format!("{} is still a learner", learner.peer_url),
            "Run `fleetd join` there again, or `fleetctl remove-machine`",
        ),
        None if voters < 3 => (
            format!(
                "with {voters} of the 3 members that it needs for that, etcd cannot survive the loss of one"
            ),
            "Add control hosts: see `fleetctl join-token --control`",
        ),
        None => return None,
    };
    Some(finding("etcd health", Level::Warning, detail, advice))
}

pub(super) fn judge(
    health: &[(String, Result<MemberHealth, Error>)],
    members: Option<&[EtcdMember]>,
    has_workers: bool,
) -> Vec<Finding> {
    let answers = || health.iter().filter_map(|(_, health)| health.as_ref().ok());
    let all_answer = members.is_some_and(|members| answers().count() >= members.len());
    let faults = health
        .iter()
        .filter_map(|(endpoint, health)| fault(endpoint, health, all_answer))
        .chain(members.and_then(size));
    let mut found =
        or_fine("etcd health", faults, format!("members that answer: {}", answers().count()));
    found.extend(answers().map(quota).max_by_key(|finding| finding.level));
    found.extend(
        answers()
            .map(|health| &health.version)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(|text| version(text, has_workers)),
    );
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_series_has_its_own_first_sound_release() {
        for (text, advice) in [
            ("3.3.25", "3.4.44"),
            ("3.4.23", "3.4.44"),
            ("3.4.44", ""),
            ("3.5.16", "3.5.30"),
            ("3.6.11", ""),
            ("3.7.0-rc.1", ""),
            ("odd", "3.4.44"),
        ] {
            let found = version(text, true);
            assert!(
                found.advice.contains(advice) && advice.is_empty() == (found.level() == Level::Ok),
                "{found:?}"
            );
        }
    }

    #[test]
    fn a_nearly_full_etcd_is_a_warning_and_a_full_one_a_problem() {
        let level = |bytes, alarms: &[&str]| {
            quota(&MemberHealth {
                bytes,
                quota: Some(100),
                alarms: alarms.iter().map(|&alarm| alarm.into()).collect(),
                ..Default::default()
            })
            .level()
        };
        assert_eq!(
            [level(79, &[]), level(80, &[]), level(10, &["alarm:NOSPACE"])],
            [Level::Ok, Level::Warning, Level::Problem]
        );
    }
}
