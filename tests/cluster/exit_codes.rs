//! What `start` and its kin tell the user, and their exit codes.

use std::io::{BufRead, BufReader, Read};
use std::time::{Duration, Instant};

use fleet_lab::{Finished, assert_transcript};

use crate::harness::{Cluster, SLEEP, assert_has, becomes};

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn start_fails_with_the_cause_unless_the_unit_runs_or_has_finished_well() {
    let c = Cluster::boot(&[""]);
    let broken = "[Service]\nType=oneshot\nExecStart=/bin/false\n";
    c.host(1).write("/etc/systemd/system/broken.service", broken).unwrap();

    let fleetctl = c.transcript();
    for (case, options) in [
        ("oneshot", "Type=oneshot\nExecStart=/bin/sh -c 'exit 3'"),
        ("exit", "ExecStart=/bin/false"),
        ("restarting", "ExecStart=/bin/false\nRestart=always\nRestartSec=1"),
        ("program", "ExecStart=/no/such/program"),
        ("signal", "Type=oneshot\nExecStart=/bin/sh -c 'kill -9 $$$$'"),
        ("start-pre", "ExecStartPre=/bin/false\nExecStart=/bin/true"),
        ("timeout", "Type=notify\nExecStart=/bin/sleep 99\nTimeoutStartSec=1"),
        (
            "dependency",
            "ExecStart=/bin/true\n[Unit]\nRequires=broken.service\nAfter=broken.service",
        ),
        ("condition", "ExecStart=/bin/true\n[Unit]\nConditionPathExists=/none"),
        ("exec-condition", "ExecCondition=/bin/false\nExecStart=/bin/true"),
        ("assertion", "ExecStart=/bin/true\n[Unit]\nAssertPathExists=/none"),
    ] {
        let unit = format!("bad-{case}");
        c.file(&unit, &format!("[Service]\n{options}\n"));
        fleetctl.fails(&format!("start {unit}"));
        c.ctl(&format!("destroy {unit}"));
    }
    assert_eq!(c.on(1, "systemctl list-units --all --no-legend 'bad*'"), "");

    let slow = "Type=oneshot\nExecStart=/bin/sh -c 'sleep 1; echo done >/shared/job'";
    c.file("job", &format!("[Unit]\nConditionPathExists=/shared\n[Service]\n{slow}\n"));
    fleetctl.succeeds("start job");
    assert_eq!(c.shared_text("job"), "done\n");
    assert_transcript!(fleetctl);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn start_tries_again_a_unit_that_has_failed_or_was_stopped_by_hand() {
    let c = Cluster::boot(&[""]);
    c.file("web", &format!("{SLEEP}ExecStartPre=/usr/bin/test -e /shared/ready\n"));
    let fleetctl = c.transcript();
    fleetctl.fails("start web");
    fleetctl.succeeds("list-units");
    c.share("ready", "").unwrap();
    fleetctl.succeeds("start web");

    c.on(1, "systemctl stop web");
    becomes(true, || c.ctl("explain web").contains("failed: it was stopped on its machine"));
    fleetctl.succeeds("start web");
    assert_eq!(c.layout(), "1: web");
    assert_transcript!(fleetctl);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_unplaceable_unit_is_explained_at_once_and_its_request_stands() {
    let c = Cluster::boot(&["metadata=role=web"]);
    c.unit("db", "MachineMetadata=role=db");
    let start = Instant::now();
    let mut client = c.spawn_ctl("start db");
    let mut stderr = BufReader::new(client.stderr.take().unwrap());
    let mut text = String::new();
    stderr.read_line(&mut text).unwrap();
    assert_has(&text, "cannot be placed yet");
    assert!(client.try_wait().unwrap().is_none());

    stderr.read_to_string(&mut text).unwrap();
    let finished = Finished { stderr: text, ..client.wait_with_output().unwrap().into() };
    assert!(start.elapsed() >= Duration::from_secs(30));
    let fleetctl = c.transcript();
    fleetctl.record(1, "fleetctl start db", &finished);
    assert_transcript!(fleetctl);

    c.host(1).configure("metadata=role=db").unwrap();
    c.on(1, "systemctl restart fleet");
    c.await_layout("1: db");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_unplaceable_unit_can_be_withdrawn() {
    let c = Cluster::boot(&[""]);
    c.unit("db", "MachineID=nowhere");
    c.ctl("start --no-block db");
    for (command, state) in [("stop db", "loaded"), ("unload db", "inactive")] {
        c.ctl(command);
        assert_eq!(c.rows("list-unit-files --fields=dstate"), [state]);
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn timeout_bounds_every_wait() {
    let c = Cluster::boot(&[""]);
    c.file("starting", "[Service]\nType=oneshot\nExecStart=/bin/sleep infinity\n");
    let fleetctl = c.transcript();
    fleetctl.fails("start --timeout 2 starting");
    fleetctl.succeeds("stop starting");
    assert_eq!(c.layout(), "1:");

    c.file("stopping", &format!("{SLEEP}ExecStop=/bin/sleep infinity\nTimeoutStopSec=infinity\n"));
    c.ctl("start stopping");
    for verb in ["restart", "stop", "unload", "destroy"] {
        fleetctl.fails(&format!("{verb} --timeout 2s stopping"));
    }
    assert_transcript!(fleetctl);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_stop_that_systemd_refuses_is_a_failure() {
    let c = Cluster::boot(&[""]);
    c.file("stubborn", &format!("[Unit]\nRefuseManualStop=yes\n{SLEEP}"));
    c.ctl("start stubborn");
    let fleetctl = c.transcript();
    fleetctl.fails("stop stubborn");
    fleetctl.fails("destroy stubborn");
    // The rest of that message is systemd's, and depends on its version.
    assert_transcript!(fleetctl, "Operation refused.*" => "Operation refused[...]");

    c.on(1, "systemctl kill stubborn");
    becomes(0, || c.rows("list-units").len());
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_wait_outlasts_a_restart_of_fleetd_and_ends_when_another_command_overrules_it() {
    let c = Cluster::boot(&[""]);
    let gate = "ExecStartPre=/bin/sh -c 'until [ -e /shared/%i ]; do sleep 0.1; done'";
    c.file("web@", &format!("{SLEEP}{gate}\n"));
    let first = c.spawn_ctl("start web@1");
    let second = c.spawn_ctl("start web@2");
    becomes(["activating"; 2], || c.rows("list-units --fields=active"));
    c.on(1, "systemctl restart fleet");
    c.share("1", "").unwrap();
    let fleetctl = c.transcript();
    fleetctl.record(0, "fleetctl start web@1", &first.wait_with_output().unwrap().into());

    fleetctl.succeeds("unload web@2");
    fleetctl.record(1, "fleetctl start web@2", &second.wait_with_output().unwrap().into());
    assert_transcript!(fleetctl);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_start_that_fails_after_fleetd_has_restarted_is_still_a_failure() {
    let c = Cluster::boot(&[""]);
    let gate = "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'until [ -e /shared/go ]; do sleep 0.1; done; exit 1'\n";
    c.host(1).write("/etc/systemd/system/gate.service", gate).unwrap();
    c.file("job", "[Unit]\nRequires=gate.service\nAfter=gate.service\n[Service]\nType=oneshot\nExecStart=/bin/true\n");
    let client = c.spawn_ctl("start job");
    c.await_layout("1: gate");
    c.on(1, "systemctl restart fleet");
    c.share("go", "").unwrap();
    assert_eq!(client.wait_with_output().unwrap().status.code(), Some(1));
}
