//! Judging a cluster whose faults have all been healed.
//!
//! Three accounts must agree: what fleetctl has promised, what it lists, and what is on the hosts.
//! Processes, listening sockets and mounts are read from the kernel. Timers, paths, targets and
//! slices exist only in systemd, so each host's systemd is asked about those.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::commands::{History, fleetctl_output};
use super::workloads::{Behaviour, Kind};
use super::{HOSTS, jobs};
use crate::harness::Cluster;

/// A unit's name, and the number of a host.
type Copy = (String, usize);

/// One row of `list-units`.
#[derive(Debug)]
struct Listed {
    is_active: bool,
    is_ready: bool,
}

pub fn check(c: &Cluster, history: &History) -> Result<()> {
    ensure!(
        fleetctl_output(c, "list-machines --no-legend")?.lines().count() == HOSTS,
        "a machine is missing"
    );
    fleetctl_output(c, "uncordon 1 2 3 4 5")?;
    let operations = fleetctl_output(c, "list-operations --no-legend")?;
    ensure!(!operations.contains("running") && !operations.contains("cancelling"), "{operations}");
    check_stored_units(c, history)?;

    let mut listed = listed(c)?;
    let mut active = active_on_hosts(c)?;
    listed.retain(|(name, _), _| !name.starts_with(jobs::PREFIX));
    active.retain(|(name, _)| !name.starts_with(jobs::PREFIX));
    for copy in &active {
        ensure!(listed.contains_key(copy), "{copy:?} is active, and fleetctl does not list it");
    }
    let expected = expected(history);
    let listed_names: Vec<_> = listed.keys().map(|(name, _)| name.as_str()).collect();
    let expected_names: Vec<_> = expected.iter().map(|(name, _)| *name).collect();
    ensure!(listed_names == expected_names, "{listed_names:?} is not {expected_names:?}");

    let doctor = c.problems();
    for ((copy, row), (name, behaviour)) in listed.iter().zip(expected) {
        let is_there = active.contains(copy);
        let is_named = doctor.contains(&format!("{name} on "));
        let agrees = match behaviour {
            Behaviour::Stays => is_there && row.is_active && row.is_ready && !is_named,
            Behaviour::Fails => !is_there && !row.is_active && !row.is_ready && is_named,
            Behaviour::Crashes => !row.is_ready && is_named,
            Behaviour::Ends => row.is_ready && !is_named,
        };
        ensure!(
            agrees,
            "{copy:?} {behaviour:?}: active on its host: {is_there}; {row:?}\n{doctor}"
        );
    }
    ensure!(
        !doctor.contains("problem\tmachines") && !doctor.contains("problem\td-bus"),
        "{doctor}"
    );
    Ok(())
}

/// A write that was acknowledged and is missing will not turn up later, so that fails at once.
fn check_stored_units(c: &Cluster, history: &History) -> Result<()> {
    let stored = fleetctl_output(c, "list-unit-files --no-legend --fields=unit")?;
    let is_stored = |name: &&str| stored.lines().any(|line| line == *name);
    let mut started = history.started.iter().flat_map(|workload| workload.names());
    let mut destroyed = history.destroyed.iter().flat_map(|workload| workload.names());
    assert_eq!(started.find(|name| !is_stored(name)), None, "a start was lost");
    assert_eq!(destroyed.find(is_stored), None, "a destroy was lost");
    for name in history.indeterminate.iter().flat_map(|workload| workload.names()).filter(is_stored)
    {
        fleetctl_output(c, &format!("destroy --no-block {name}"))?;
    }
    Ok(())
}

/// An entry for each copy that there should be, by name. Of the globals, only the first runs.
fn expected(history: &History) -> Vec<(&str, Behaviour)> {
    let mut expected = Vec::new();
    let mut global_copies = HOSTS;
    for workload in &history.started {
        let copies =
            if workload.kind == Kind::Global { std::mem::take(&mut global_copies) } else { 1 };
        for unit in &workload.units {
            expected.extend(std::iter::repeat_n((unit.name.as_str(), unit.behaviour), copies));
        }
    }
    expected.sort_by_key(|(name, _)| *name);
    expected
}

fn listed(c: &Cluster) -> Result<BTreeMap<Copy, Listed>> {
    let mut rows = BTreeMap::new();
    for line in
        fleetctl_output(c, "list-units --no-legend --fields=unit,machine,active,ready")?.lines()
    {
        let [name, machine, active, ready] = Vec::from_iter(line.split_whitespace())[..] else {
            panic!("{line:?} is no row");
        };
        let row = Listed { is_active: active == "active", is_ready: ready == "true" };
        rows.insert((name.to_owned(), machine[..1].parse()?), row);
    }
    Ok(rows)
}

fn active_on_hosts(c: &Cluster) -> Result<BTreeSet<Copy>> {
    let mut active: BTreeSet<Copy> =
        c.workloads().into_iter().map(|(host, name, _)| (name, host)).collect();
    for (host, number) in c.hosts.iter().zip(1..) {
        // Each of the workloads' sockets listens on an abstract address that is its own name.
        let sockets = host.kernel_file("net/unix")?;
        let sockets = sockets.lines().filter_map(|line| Some(line.split_once(" @")?.1));
        let sockets = sockets.filter(|address| address.ends_with(".socket")).map(str::to_owned);

        let mounts = host.kernel_file("mounts")?;
        let mounts =
            mounts.lines().filter_map(|line| line.split(' ').nth(1)?.strip_prefix("/mnt/"));
        let mounts = mounts.map(|folder| format!("mnt-{folder}.mount"));

        let patterns = "'tick@*.timer' 'watch@*.path' 'app*.target' 'app*.slice'";
        let others = host
            .run(&format!("systemctl list-units --plain --no-legend --state=active {patterns}"))?;
        let others = others.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned);

        active.extend(sockets.chain(mounts).chain(others).map(|name| (name, number)));
    }
    Ok(active)
}
