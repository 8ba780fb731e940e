//! Judges the cluster by its records: its leader, machines, units and credentials.

use std::collections::BTreeSet;

use fleet_model::stack::State;
use fleet_model::{MachineCondition, MachineId, UnitName, WallTime};
use fleet_proto::v1::Finding;
use fleet_proto::v1::overview::Row;
use fleet_registry::Records;

use super::certificates::format_time;
use super::check::{Check, MAX_FAULTS_NAMED};
use super::jobs::check_jobs;
use crate::advice::HOW_TO_REFILL;
use crate::feature_level::{HostLevels, host_levels};
use crate::units::unit_rows;

/// The states of a unit that is on its way to where it should be.
const TRANSITIONAL_STATES: [&str; 4] = ["pending", "waiting", "starting", "stopping"];

/// All that the cluster is judged by.
pub(super) struct ClusterFacts {
    /// These are the records of `Scope::Everything`.
    pub records: Records,
    pub leader: Option<MachineId>,
    /// The time, in seconds since 1970.
    pub now: u64,
    /// A machine's certificate that expires before this time should have been renewed by now.
    pub renewal_horizon: u64,
}

pub(super) fn check_cluster(facts: &ClusterFacts) -> Vec<Finding> {
    let records = &facts.records;
    let mut findings = vec![check_leader(records, facts.leader.as_ref())];
    findings.extend(check_machines(records));
    findings.extend(check_feature_levels(&host_levels(records, records)));
    findings.extend(check_dbus(records));
    findings.extend(check_renewals(records, facts.renewal_horizon));
    findings.extend(check_rotation(records));
    findings.extend(check_units(records));
    findings.extend(check_jobs(records, WallTime::from_seconds(facts.now)));
    findings.extend(check_credentials(records, facts.now));
    findings
}

/// Names a machine by the start of its ID and, if it is alive, its hostname.
fn machine_label(records: &Records, id: &MachineId) -> String {
    match records.presence(id) {
        Some(presence) => format!("{} ({})", id.short(), presence.hostname),
        None => id.short().into(),
    }
}

fn check_leader(records: &Records, leader: Option<&MachineId>) -> Finding {
    match leader {
        Some(id) => Check::LEADER.ok(machine_label(records, id)),
        None => Check::LEADER.problem(
            "no engine leads, so nothing is scheduled",
            "Start fleet on a control host, or on one without disable_engine",
        ),
    }
}

/// A problem for each machine whose condition belongs to `check`, as `belongs` tells.
fn condition_faults(
    records: &Records,
    check: Check,
    belongs: impl Fn(MachineCondition) -> bool,
) -> Vec<Finding> {
    let conditions = records.conditions().filter(|&(_, condition)| belongs(condition));
    let faults = conditions.map(|(id, condition)| {
        check.problem(format!("{}: {condition}", machine_label(records, id)), condition.advice())
    });
    faults.collect()
}

fn check_machines(records: &Records) -> Vec<Finding> {
    let check = Check::MACHINES;
    let mut faults =
        condition_faults(records, check, |condition| condition != MachineCondition::NoSystemd);
    for id in records.awaited() {
        faults.push(check.warning(
            format!("{} is gone, and its units wait for it", machine_label(records, id)),
            "Bring it back, or run `fleetctl remove-machine`",
        ));
    }
    for (id, enrolment) in records.enrolments() {
        if !records.is_alive(id) && records.awaited().all(|awaited| awaited != id) {
            faults.push(check.warning(
                format!("{} ({}) has joined, but is not alive", id.short(), enrolment.hostname),
                "Start fleet there, or run `fleetctl remove-machine`",
            ));
        }
    }
    check.summarize(faults, format!("{} alive", records.machines().count()))
}

/// There is a finding only if some hosts are behind others, as they are during an upgrade.
fn check_feature_levels(levels: &HostLevels) -> Option<Finding> {
    let mixed = levels.mixed()?;
    let detail = format!(
        "the cluster is at level {}, and these hosts are below level {}: {}",
        mixed.cluster, mixed.highest, mixed.outdated
    );
    Some(Check::FEATURE_LEVEL.warning(detail, "Upgrade fleetd there"))
}

fn check_dbus(records: &Records) -> Vec<Finding> {
    let faults = condition_faults(records, Check::DBUS, |condition| {
        condition == MachineCondition::NoSystemd
    });
    Check::DBUS.summarize(faults, "no machine is without it")
}

fn check_renewals(records: &Records, renewal_horizon: u64) -> Vec<Finding> {
    let mut faults = Vec::new();
    for (id, enrolment) in records.enrolments() {
        if records.is_alive(id) && enrolment.expires < renewal_horizon {
            let machine = machine_label(records, id);
            faults.push(Check::CERTIFICATES.warning(
                format!("that of {machine} expires at {}", format_time(enrolment.expires)),
                "See `journalctl --unit fleet` there for why it is not renewed",
            ));
        }
    }
    Check::CERTIFICATES.summarize(faults, "no other machine's is overdue for renewal")
}

/// There is a finding only while an authority that is to be replaced is still trusted somewhere.
fn check_rotation(records: &Records) -> Option<Finding> {
    let behind = records.rotation_state().hosts_behind().count();
    let detail = if records.is_rotating() {
        "the authority is being replaced, and the old one's key still works".to_owned()
    } else if behind > 0 {
        format!("hosts that have yet to catch up with the new authority: {behind}")
    } else {
        return None;
    };
    Some(Check::CERTIFICATES.warning(detail, "See `fleetctl rotate status`"))
}

fn check_units(records: &Records) -> Vec<Finding> {
    let check = Check::UNITS;
    let mut faults = Vec::new();
    for line in records.damage() {
        faults.push(check.problem(line, "Destroy the unit and submit it again"));
    }
    if let Err(error) = records.check_not_emptied() {
        faults.push(check.problem(error.to_string(), HOW_TO_REFILL));
    }
    for (name, stack) in records.stacks() {
        if stack.rollout.state == State::Stalled {
            faults.push(check.problem(
                format!("the rollout of {name} has stalled: {}", stack.rollout.problems.join("; ")),
                format!("See `fleetctl rollout status {name}`"),
            ));
        }
    }
    let rows = unit_rows(records);
    for row in rows.iter().filter(|row| row.stuck && !is_failed_run_of_job(records, row)) {
        faults.push(stuck_unit_fault(records, row));
    }
    for (unit, machine, status) in records.statuses() {
        if let Some(error) = status.discovery().live_file_error() {
            let detail = format!("{unit} on {}: {error}", machine.short());
            faults.push(check.problem(
                detail,
                format!("It may be using old addresses. See `fleetctl journal {unit}`"),
            ));
        }
    }
    for ambiguity in ambiguities(records) {
        faults.push(check.warning(ambiguity, "It counts as a number until you change the file"));
    }
    let pending = rows.iter().filter(|row| TRANSITIONAL_STATES.contains(&&*row.state)).count();
    check.summarize(faults, format!("none has failed or lacks a place; {pending} on their way"))
}

/// Such a row is left to the check of jobs, which knows of retries.
fn is_failed_run_of_job(records: &Records, row: &Row) -> bool {
    let (Ok(name), Ok(machine)) = (row.unit.parse(), row.machine.parse()) else { return false };
    records.status(&name, &machine).is_some_and(|it| it.is_failed_run && it.job.is_some())
}

fn stuck_unit_fault(records: &Records, row: &Row) -> Finding {
    let Row { unit, state, detail, .. } = row;
    let short_id = row.machine.get(..MachineId::SHORT_CHARS);
    let location = short_id.map(|id| format!(" on {id}")).unwrap_or_default();
    let command = if short_id.is_some() { "journal" } else { "explain" };
    let detail = format!("{unit}{location} is {state}: {detail}");
    let advice = format!("See `fleetctl {command} {unit}`");
    // A unit that is down because an operator has asked for it is no problem.
    if unit.parse().is_ok_and(|name| waits_for_uncordon(records, &name)) {
        Check::UNITS.warning(detail, advice)
    } else {
        Check::UNITS.problem(detail, advice)
    }
}

/// Whether the unit is tied to a live machine, and waits for that to be uncordoned.
fn waits_for_uncordon(records: &Records, name: &UnitName) -> bool {
    let Ok(Some(unit)) = records.unit(name) else { return false };
    let awaited_machine = |name| {
        let placement = records.placement(name).filter(|placement| placement.is_waiting())?;
        placement.tied_to.as_ref()
    };
    // A follower waits with the unit that it follows.
    let group = unit.spec.placement.machine_of.iter().chain([name]);
    let mut machines = group.filter_map(awaited_machine);
    machines.any(|id| records.is_alive(id) && records.cordoned().any(|cordoned| cordoned == id))
}

/// Finds the stored units that a machine's metadata has made ambiguous since, one for each text.
fn ambiguities(records: &Records) -> Vec<String> {
    let machines: Vec<_> = records.machines().collect();
    let mut seen_texts = BTreeSet::new();
    let mut ambiguities = Vec::new();
    for name in records.unit_names() {
        // A unit that cannot be read has a finding of its own.
        let Ok(Some(unit)) = records.unit(name) else { continue };
        let is_first_use = seen_texts.insert(unit.intent.text);
        if is_first_use {
            ambiguities.extend(machines.iter().find_map(|machine| machine.ambiguity(&unit.spec)));
        }
    }
    ambiguities
}

/// There are findings only for credentials that wait to be confirmed.
fn check_credentials(records: &Records, now: u64) -> Vec<Finding> {
    let disabled = records
        .credentials()
        .filter(|(_, credential)| credential.is_disabled && !credential.has_expired(now));
    let faults = disabled.take(MAX_FAULTS_NAMED).map(|(name, _)| {
        Check::CREDENTIALS.warning(
            format!("{name} came from a backup, and is disabled"),
            format!("Run `fleetctl credential confirm {name}`, or revoke it"),
        )
    });
    faults.collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use fleet_model::{FeatureLevel, Presence};
    use fleet_proto::v1::finding::Level;

    use super::*;

    /// The finding for live machines `m1`, `m2` and so on, at these levels.
    fn finding_for(levels: &[FeatureLevel]) -> Option<Finding> {
        let mut presences = BTreeMap::<MachineId, _>::new();
        for (number, &feature_level) in (1..).zip(levels) {
            let hostname = format!("host{number}");
            let presence = Presence { hostname, feature_level, ..Presence::default() };
            presences.insert(format!("m{number}").parse().unwrap(), presence);
        }
        check_feature_levels(&HostLevels::new([], &presences))
    }

    #[test]
    fn only_mixed_feature_levels_get_a_finding() {
        let second = FeatureLevel::from_stored(2);
        assert_eq!(finding_for(&[second, second]), None);

        let finding = finding_for(&[second, FeatureLevel::FIRST]).unwrap();
        assert_eq!(finding.level(), Level::Warning);
        assert_eq!(
            finding.detail,
            "the cluster is at level 1, and these hosts are below level 2: m2 (host2)"
        );
    }
}
