//! What `start` and its kin tell the user, and their exit codes.

use std::io::{BufRead, BufReader, Read};
use std::time::{Duration, Instant};

use crate::harness::{Cluster, SLEEP, assert_has, becomes};

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn start_fails_with_the_cause_unless_the_unit_runs_or_has_finished_well() {
    let c = Cluster::boot(&[""]);
    c.host(1)
        .write(
            "/etc/systemd/system/broken.service",
            "[Service]\nType=oneshot\nExecStart=/bin/false\n",
        )
        .unwrap();
    let cases = [
        ("Type=oneshot\nExecStart=/bin/sh -c 'exit 3'", "exited with status 3"),
        ("ExecStart=/bin/false", "exited with status 1"),
        ("ExecStart=/bin/false\nRestart=always\nRestartSec=1", "systemd is restarting it"),
        ("ExecStart=/no/such/program", "could not be executed"),
        ("Type=oneshot\nExecStart=/bin/sh -c 'kill -9 $$$$'", "killed by signal 9"),
        ("ExecStartPre=/bin/false\nExecStart=/bin/true", "ExecStartPre= failed"),
        ("Type=notify\nExecStart=/bin/sleep 99\nTimeoutStartSec=1", "timed out"),
        (
            "ExecStart=/bin/true\n[Unit]\nRequires=broken.service\nAfter=broken.service",
            "it requires failed",
        ),
        ("ExecStart=/bin/true\n[Unit]\nConditionPathExists=/none", "a condition is not met"),
        ("ExecCondition=/bin/false\nExecStart=/bin/true", "a condition is not met"),
        ("ExecStart=/bin/true\n[Unit]\nAssertPathExists=/none", "Assert"),
    ];
    for (number, (options, cause)) in cases.into_iter().enumerate() {
        c.file(&format!("bad{number}"), &format!("[Service]\n{options}\n"));
        assert_has(&c.ctl_fails(&format!("start bad{number}")), cause);
        c.ctl(&format!("destroy bad{number}"));
    }
    assert_eq!(c.on(1, "systemctl list-units --all --no-legend 'bad*'"), "");

    let slow = "Type=oneshot\nExecStart=/bin/sh -c 'sleep 1; echo done >/shared/job'";
    c.file("job", &format!("[Unit]\nConditionPathExists=/shared\n[Service]\n{slow}\n"));
    c.ctl("start job");
    assert_eq!(c.shared_text("job"), "done\n");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn start_tries_again_a_unit_that_has_failed_or_was_stopped_by_hand() {
    let c = Cluster::boot(&[""]);
    c.file("web", &format!("{SLEEP}ExecStartPre=/usr/bin/test -e /shared/ready\n"));
    c.ctl_fails("start web");
    assert_eq!(c.rows("list-units --fields=active,sub"), ["failed failed"]);
    c.share("ready", "").unwrap();
    c.ctl("start web");
    c.on(1, "systemctl stop web");
    becomes(true, || c.ctl("explain web").contains("failed: it was stopped on its machine"));
    c.ctl("start web");
    assert_eq!(c.layout(), "1: web");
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
    assert_has(&text, "cannot be placed yet: on 11111111: MachineMetadata needs role=db");
    assert!(client.try_wait().unwrap().is_none());
    stderr.read_to_string(&mut text).unwrap();
    assert_has(&text, "The request stands");
    assert_eq!(client.wait().unwrap().code(), Some(1));
    assert!(start.elapsed() >= Duration::from_secs(30));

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
    assert_has(&c.ctl_fails("start --timeout 2 starting"), "(starting). The request stands");
    c.ctl("stop starting");
    assert_eq!(c.layout(), "1:");

    c.file("stopping", &format!("{SLEEP}ExecStop=/bin/sleep infinity\nTimeoutStopSec=infinity\n"));
    c.ctl("start stopping");
    for verb in ["restart", "stop", "unload", "destroy"] {
        assert_has(&c.ctl_fails(&format!("{verb} --timeout 2s stopping")), "(stopping)");
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_stop_that_systemd_refuses_is_a_failure() {
    let c = Cluster::boot(&[""]);
    c.file("stubborn", &format!("[Unit]\nRefuseManualStop=yes\n{SLEEP}"));
    c.ctl("start stubborn");
    for verb in ["stop", "destroy"] {
        assert_has(&c.ctl_fails(&format!("{verb} stubborn")), "Operation refused");
    }
    c.on(1, "systemctl kill stubborn");
    becomes(0, || c.rows("list-units").len());
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_wait_outlasts_a_restart_of_fleetd_and_ends_when_another_command_overrules_it() {
    let c = Cluster::boot(&[""]);
    let gate = "ExecStartPre=/bin/sh -c 'until [ -e /shared/%i ]; do sleep 0.1; done'";
    c.file("web@", &format!("{SLEEP}{gate}\n"));
    let [first, second] = ["start web@1", "start web@2"].map(|command| c.spawn_ctl(command));
    becomes(["activating"; 2], || c.rows("list-units --fields=active"));
    c.on(1, "systemctl restart fleet");
    c.share("1", "").unwrap();
    assert!(first.wait_with_output().unwrap().status.success());

    c.ctl("unload web@2");
    let overruled = second.wait_with_output().unwrap();
    assert_eq!(overruled.status.code(), Some(1));
    assert_has(
        &String::from_utf8_lossy(&overruled.stderr),
        "another command has since made it inactive",
    );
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
