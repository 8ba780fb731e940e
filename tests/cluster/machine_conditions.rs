//! Machine conditions: a host that cannot do its job says so, gets no new units, and keeps its own.

use crate::harness::{Cluster, SLEEP, assert_has, becomes, signal};

/// Leaves no block free in the host's `/run`.
pub const FILL_RUN: &str = "mount -o remount,size=64M /run && ! cat /dev/zero >/run/ballast";
pub const EMPTY_RUN: &str = "rm -f /run/ballast";

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_failover_passes_over_a_host_whose_run_is_full() {
    let c = Cluster::boot(&["", "", ""]);
    c.file("web", SLEEP);
    c.start_on(3, "web");
    c.on(1, FILL_RUN);
    c.host(3).power_off().unwrap();
    c.await_layout("1: | 2: web | 3:");
    assert_has(&c.problems(), "(host1): /run or its units_directory is full");
    assert_has(&c.ctl("explain web"), "the machine gets no new units");

    c.on(1, EMPTY_RUN);
    becomes("", || c.problems());
    c.ctl("move web --to host1");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn with_run_full_units_outlast_a_restart_of_fleetd_and_an_update_that_cannot_be_written() {
    let c = Cluster::boot(&["agent_ttl=10", "agent_ttl=10"]);
    c.file("web", SLEEP);
    c.unit("db", "OnMachineLoss=fence");
    c.start_on(2, "web db");
    c.on(2, FILL_RUN);
    c.ctl("restart web");
    let before = c.workloads();

    c.on(2, "systemctl restart fleet");
    c.outlast(12);
    assert_eq!(c.workloads(), before);

    c.file("web", "[Service]\nExecStart=/bin/sleep 999\n");
    assert_has(&c.ctl_fails("apply web --min-healthy 0s"), "the old version is left running");
    assert_eq!(c.workloads(), before);
    c.ctl("destroy web db");
    assert_eq!(c.layout(), "1: | 2:");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_host_whose_agent_is_stuck_says_so_and_hands_back_a_new_unit() {
    let c = Cluster::boot(&["", ""]);
    c.file("web@", SLEEP);
    c.file("other@", SLEEP);
    c.start_on(1, "other@1 other@2");
    c.start_on(2, "web@1");
    let bus = c.pid(2, "dbus").unwrap();
    signal(bus, "STOP");

    // Host 2 has the fewest units, and nothing has shown yet that it is stuck.
    c.file("new", SLEEP);
    c.ctl("start --timeout 60 new");
    assert_eq!(c.layout(), "1: new other@1 other@2 | 2: web@1");
    assert_has(&c.problems(), "(host2): its agent is making no progress");
    assert_has(&c.rows("list-units --fields=unit,active").join("\n"), "web@1.service unknown");

    signal(bus, "CONT");
    becomes("", || c.problems());
    c.sync();
    assert_eq!(c.layout(), "1: new other@1 other@2 | 2: web@1");
}
