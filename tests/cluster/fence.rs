//! A fenced unit never runs twice.

use crate::harness::{Cluster, SLEEP, assert_has, becomes, signal};

const TTL: &str = "agent_ttl=10";

/// A service that ignores SIGTERM, and that notes in `/shared/violations` if it finds another
/// holding its lock. The kernel is the judge, so no overlap is too short to be seen.
pub fn overlap_detector(lock: &str, options: &str) -> String {
    let script = format!(
        "exec 9>{lock}; flock -n 9 || echo %n on %H >>/shared/violations; trap \"\" TERM; exec sleep infinity"
    );
    format!("[Service]\nExecStart=/bin/sh -c '{script}'\nRestart=always\n{options}\n")
}

/// The unit is on host 1, and no stop that it is given would end it in time.
fn with_stubborn_unit() -> Cluster {
    let c = Cluster::boot(&[TTL, TTL]);
    let options = "TimeoutStopSec=infinity\nKillMode=process\n[X-Fleet]\nOnMachineLoss=fence";
    c.file("db", &overlap_detector("/shared/db.lock", options));
    c.ctl("start db");
    assert_eq!(c.layout(), "1: db | 2:");
    c
}

fn await_failover(c: &Cluster) {
    becomes(true, || c.try_via(2, "explain db").stdout.contains("10.77.0.2\trunning"));
}

fn assert_fenced(fault: impl FnOnce(&Cluster)) {
    let c = with_stubborn_unit();
    fault(&c);
    await_failover(&c);
    assert_eq!(c.layout(), "1: | 2: db");
    assert_eq!(c.shared_text("violations"), "");
    assert!(c.host(1).run("systemctl start db").is_err(), "the fence must refuse a start by hand");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_cut_off_host_stops_the_unit_before_its_replacement_starts() {
    assert_fenced(|c| c.host(1).cut_off().unwrap());
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_fence_holds_with_fleetd_killed() {
    assert_fenced(|c| {
        c.host(1)
            .write("/etc/systemd/system/fleet.service.d/once.conf", "[Service]\nRestart=no\n")
            .unwrap();
        c.on(1, "systemctl daemon-reload && systemctl kill --signal KILL fleet");
    });
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_fence_holds_with_fleetd_and_the_guard_frozen_and_dbus_gone() {
    assert_fenced(|c| {
        c.on(1, "systemctl stop dbus.socket dbus");
        ["fleet", "fleet-fence"]
            .into_iter()
            .for_each(|unit| signal(c.pid(1, unit).unwrap(), "STOP"));
    });
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_witness_notices_when_the_fence_is_broken() {
    let c = Cluster::boot(&[TTL, TTL]);
    break_fence(&c);
    c.file("db", &overlap_detector("/shared/db.lock", "[X-Fleet]\nOnMachineLoss=fence"));
    c.ctl("start db");
    c.host(1).cut_off().unwrap();
    await_failover(&c);
    assert_eq!(c.shared_text("violations"), "db.service on host2\n");
}

/// Gives every host a guard that never trips.
pub fn break_fence(c: &Cluster) {
    let inert =
        "[Service]\nType=simple\nExecStart=\nExecStart=/bin/sleep infinity\nWatchdogSec=0\n";
    for host in &c.hosts {
        host.write("/etc/systemd/system/fleet-fence.service.d/inert.conf", inert).unwrap();
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn restarting_fleetd_dbus_or_systemd_does_not_trip_the_fence() {
    let c = Cluster::boot(&["agent_ttl=15"]);
    c.unit("db", "OnMachineLoss=fence");
    c.ctl("start db");
    let before = c.workloads();
    for action in ["restart fleet", "kill --signal KILL fleet", "restart dbus", "daemon-reexec"] {
        c.on(1, &format!("systemctl {action}"));
        c.host(1).await_registration().unwrap();
        c.sync();
    }
    c.host(1).configure("agent_ttl=12").unwrap();
    c.on(1, "systemctl reload fleet");
    c.outlast(16);
    assert_eq!(c.workloads(), before);
    assert_eq!(c.host(1).reloads().unwrap(), 1);

    c.ctl("destroy db");
    becomes((0, None), || (c.keys("fence/").len(), c.pid(1, "fleet-fence")));
    assert_eq!(c.on(1, "systemctl show --value --property Result fleet-fence"), "success\n");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_etcd_outage_stops_fenced_units_alone_and_they_return_with_it() {
    let c = Cluster::boot(&[TTL]);
    c.file("web", SLEEP);
    c.unit("db", "OnMachineLoss=fence");
    let once = "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo ran >>/shared/log'\n";
    c.file("once", &format!("{once}[X-Fleet]\nOnMachineLoss=fence\n"));
    c.file(
        "side",
        &format!("[Unit]\nBindsTo=db.service\n{SLEEP}[X-Fleet]\nMachineOf=db.service\n"),
    );
    c.ctl("start web db once side");
    let web = c.pid(1, "web");
    c.etcd[0].power_off().unwrap();
    c.await_layout("1: web");
    c.etcd[0].start().unwrap();
    c.await_layout("1: db side web");
    c.sync();
    assert_eq!(c.pid(1, "web"), web);
    assert_eq!(c.shared_text("log"), "ran\n");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn between_live_machines_the_old_copy_stops_first() {
    let c = Cluster::boot(&["agent_ttl=60\nmetadata=role=db", "agent_ttl=60"]);
    let options =
        "TimeoutStopSec=infinity\n[X-Fleet]\nOnMachineLoss=fence\nMachineMetadata=role=db";
    c.file("db", &overlap_detector("/shared/db.lock", options));
    c.ctl("start db");
    c.ctl("metadata set 2 role=db");
    c.ctl("metadata unset 1 role");
    assert_has(&c.ctl_fails("start --timeout 3 db"), "machine 11111111 may still be running it");
    c.on(1, "systemctl kill --signal KILL db");
    await_failover(&c);
    assert_eq!(c.layout(), "1: | 2: db");
    assert_eq!(c.shared_text("violations"), "");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_leaving_machine_keeps_the_lock_of_a_unit_that_it_could_not_stop() {
    let c = Cluster::boot(&[TTL, TTL]);
    let options = "[Unit]\nRefuseManualStop=yes\n[X-Fleet]\nOnMachineLoss=fence";
    c.file("db", &overlap_detector("/shared/db.lock", options));
    c.ctl("start db");
    c.on(1, "systemctl stop fleet");
    await_failover(&c);
    assert_eq!(c.layout(), "1: | 2: db");
    assert_eq!(c.shared_text("violations"), "");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_stubborn_unit_comes_back_when_heartbeats_resume_while_it_is_being_stopped() {
    let c = with_stubborn_unit();
    let first = c.pid(1, "db");
    let daemon = c.pid(1, "fleet").unwrap();
    signal(daemon, "STOP");
    becomes("deactivating\n", || c.on(1, "systemctl is-active db || true"));
    signal(daemon, "CONT");
    becomes(true, || {
        c.workloads().iter().any(|(.., pid)| Some(*pid) != first)
            && c.ctl("explain db").contains("\trunning")
    });
    assert_eq!(c.shared_text("violations"), "");
}
