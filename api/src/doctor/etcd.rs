//! Judges etcd: its members' health, size and version, and its settings.

use std::collections::BTreeSet;

use fleet_proto::v1::Finding;
use fleet_registry::{Error, EtcdMember, MemberHealth};

use super::check::Check;
use crate::advice::HOW_TO_FREE_SPACE;

/// The first release of each series that checks a user's rights in every part of a transaction. They
/// also have the fixes for lost watch events, stale reads and leases that are revoked by mistake.
const FIRST_SOUND_RELEASES: [[u32; 3]; 3] = [[3, 4, 44], [3, 5, 30], [3, 6, 11]];
/// From this share of its quota, a member gets a warning.
const NEARLY_FULL_PERCENT: u64 = 80;
/// It takes this many voters to survive the loss of one.
const MIN_VOTERS: usize = 3;
const MIB: u64 = 1024 * 1024;

/// Who can connect to etcd, which decides how much its checks of rights matter.
#[derive(Clone, Copy)]
pub(super) enum EtcdClients {
    /// Workers can, because some still have the accounts that fleetd 2.0 gave them.
    IncludeWorkers,
    /// Only hosts that may write anything can: control hosts, or with an own etcd, all.
    AllTrusted,
}

/// Judges what each endpoint has said of itself. `members` is etcd's own list, if it has given one.
pub(super) fn check_members(
    endpoints: &[(String, Result<MemberHealth, Error>)],
    members: Option<&[EtcdMember]>,
    clients: EtcdClients,
) -> Vec<Finding> {
    let answers: Vec<_> = endpoints.iter().filter_map(|(_, health)| health.as_ref().ok()).collect();
    let all_members_answer = members.is_some_and(|members| answers.len() >= members.len());

    let mut faults = Vec::new();
    for (endpoint, health) in endpoints {
        match health {
            Ok(health) => faults.extend(member_fault(endpoint, health)),
            // Newer releases tell only root how they are.
            Err(error) if error.is_denial() => {}
            Err(_) if all_members_answer => faults.push(stray_endpoint(endpoint)),
            Err(error) => faults.push(member_down(error)),
        }
    }
    faults.extend(members.and_then(membership_fault));
    let all_well = format!("members that answer: {}", answers.len());
    let mut findings = Check::ETCD_HEALTH.summarize(faults, all_well);

    let quotas = answers.iter().map(|health| check_quota(health));
    findings.extend(quotas.max_by_key(|finding| finding.level));
    let versions: BTreeSet<_> = answers.iter().map(|health| &health.version).collect();
    findings.extend(versions.into_iter().map(|version| check_version(version, clients)));
    findings
}

pub(super) fn open_to_anyone() -> Finding {
    Check::ETCD_ACCESS.warning(
        "etcd is open: whoever can connect to it can run anything, as root, on every machine",
        "Require TLS and accounts, as docs/how-to/use-your-own-etcd.md shows",
    )
}

pub(super) fn never_compacted() -> Finding {
    Check::ETCD_HISTORY.warning(
        "it has never been compacted, so etcd grows until it is full",
        "Set etcd_compact_after in fleet.conf, or etcd's own --auto-compaction-retention",
    )
}

/// An endpoint does not answer, although every member does under some other address.
fn stray_endpoint(endpoint: &str) -> Finding {
    let detail = format!("{endpoint} is no member");
    Check::ETCD_HEALTH.warning(detail, "Set etcd_servers to the members alone")
}

fn member_down(error: &Error) -> Finding {
    Check::ETCD_HEALTH.problem(
        error.to_string(),
        "Start that member. If its data is gone, run `fleetd join` there, or `fleetd recover` if no quorum is left. If its host is gone, run `fleetctl remove-machine`",
    )
}

/// What is wrong with a member that answers, if anything is.
fn member_fault(endpoint: &str, health: &MemberHealth) -> Option<Finding> {
    if !health.has_leader {
        return Some(Check::ETCD_HEALTH.problem(
            format!("{endpoint} has no quorum"),
            "Start the other members. If they are gone for good, run `fleetd recover` on this one's host",
        ));
    }
    // The check of the quota reports a lack of space.
    let alarm = health.alarms.iter().find(|alarm| !is_space_alarm(alarm))?;
    Some(Check::ETCD_HEALTH.problem(format!("{endpoint}: {alarm}"), "See that member's log"))
}

/// Warns of a member whose joining was not finished, or else of too few members.
fn membership_fault(members: &[EtcdMember]) -> Option<Finding> {
    if let Some(learner) = members.iter().find(|member| member.is_learner) {
        return Some(Check::ETCD_HEALTH.warning(
            format!("{} is still a learner", learner.peer_url),
            "Run `fleetd join` there again, or `fleetctl remove-machine`",
        ));
    }
    let voters = members.len();
    if voters >= MIN_VOTERS {
        return None;
    }
    Some(Check::ETCD_HEALTH.warning(
        format!(
            "with {voters} of the {MIN_VOTERS} members that it needs for that, etcd cannot survive the loss of one"
        ),
        "Add control hosts: see `fleetctl join-token --control`",
    ))
}

fn is_space_alarm(alarm: &str) -> bool {
    alarm.contains("NOSPACE")
}

fn check_quota(health: &MemberHealth) -> Finding {
    let quota = health.quota_or_default();
    let percent = health.bytes * 100 / quota;
    let caveat = if health.quota.is_none() { ", if it has the default quota" } else { "" };
    let usage = format!("{} MiB, or {percent}% of {} MiB{caveat}", health.bytes / MIB, quota / MIB);
    if health.alarms.iter().any(|alarm| is_space_alarm(alarm)) {
        let detail = format!("out of space, so things can only be deleted: {usage}");
        Check::ETCD_QUOTA.problem(detail, HOW_TO_FREE_SPACE)
    } else if percent >= NEARLY_FULL_PERCENT {
        Check::ETCD_QUOTA.warning(usage, HOW_TO_FREE_SPACE)
    } else {
        Check::ETCD_QUOTA.ok(usage)
    }
}

fn check_version(version: &str, clients: EtcdClients) -> Finding {
    let Some([major, minor, patch]) = needed_upgrade(version) else {
        return Check::ETCD_VERSION.ok(version);
    };
    let harm = match clients {
        EtcdClients::IncludeWorkers => {
            "root on a worker that can reach its port can write any key (CVE-2026-33343)"
        }
        EtcdClients::AllTrusted => {
            "it has known faults in its watches, leases and checks of rights"
        }
    };
    Check::ETCD_VERSION.warning(
        format!("{version}: unless your distribution has mended it, {harm}"),
        format!("Upgrade to {major}.{minor}.{patch} or later, one member at a time"),
    )
}

/// The nearest sound release above `version`, unless that is sound itself. A version that cannot be
/// read counts as older than all.
fn needed_upgrade(version: &str) -> Option<[u32; 3]> {
    let numbers: Vec<u32> = version.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    let series = numbers.get(..2).unwrap_or_default();
    let sound = FIRST_SOUND_RELEASES.into_iter().find(|sound| series <= &sound[..2])?;
    (numbers[..] < sound[..]).then_some(sound)
}

#[cfg(test)]
mod tests {
    use fleet_proto::v1::finding::Level;

    use super::*;

    #[test]
    fn each_series_has_its_own_first_sound_release() {
        for (version, upgrade) in
            [("3.3.25", "3.4.44"), ("3.4.23", "3.4.44"), ("3.5.16", "3.5.30"), ("odd", "3.4.44")]
        {
            let finding = check_version(version, EtcdClients::IncludeWorkers);
            assert_eq!(finding.level(), Level::Warning, "{finding:?}");
            assert!(finding.advice.contains(upgrade), "{finding:?}");
        }
        for version in ["3.4.44", "3.6.11", "3.7.0-rc.1"] {
            let finding = check_version(version, EtcdClients::IncludeWorkers);
            assert_eq!(finding.level(), Level::Ok, "{finding:?}");
        }
    }

    #[test]
    fn a_nearly_full_etcd_is_a_warning_and_a_full_one_a_problem() {
        let level = |bytes, alarms: &[&str]| {
            let alarms = alarms.iter().map(|&alarm| alarm.into()).collect();
            let health = MemberHealth { bytes, quota: Some(100), alarms, ..Default::default() };
            check_quota(&health).level()
        };
        assert_eq!(level(79, &[]), Level::Ok);
        assert_eq!(level(80, &[]), Level::Warning);
        assert_eq!(level(10, &["alarm:NOSPACE"]), Level::Problem);
    }
}
