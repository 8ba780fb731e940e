//! Runs that fail, are lost, or are in the way of a drain.

use super::GATED;
use crate::harness::{Cluster, assert_has, becomes, signal};

fn metrics(c: &Cluster) -> String {
    c.on(c.leader(), "curl --silent --unix-socket /run/fleet.sock http://localhost/metrics")
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_run_whose_host_is_lost_is_lost_and_is_repeated_only_under_retries() {
    let c = Cluster::boot(&["", "disable_engine=true", "disable_engine=true"]);
    c.job_file("once", GATED, "Retries=0");
    c.job_file("retried", GATED, "Retries=1");
    c.ctl("cordon host1 host3");
    c.ctl("start --no-block once retried");
    assert_eq!(["once", "retried"].map(|job| c.await_running(job)), [2, 2]);
    c.ctl("uncordon host1 host3");
    c.host(2).power_off().unwrap();

    becomes(["lost", "running"], || c.run_states("retried"));
    c.share("gate", "").unwrap();
    becomes(["lost", "succeeded"], || c.run_states("retried"));
    c.host(2).power_on().unwrap();
    c.host(2).await_registration().unwrap();
    c.sync();
    assert_eq!((c.run_states("once"), c.count_starts()), (vec!["lost".to_owned()], 3));

    let problems = c.problems();
    assert_has(&problems, "once.service: run 1 on 22222222 was lost: its machine was lost");
    assert!(!problems.contains("retried"), "{problems}");
    assert_has(&metrics(&c), "fleet_job_problem{unit=\"once.service\",problem=\"lost\"} 1\n");

    c.ctl("start once");
    assert_eq!(c.problems(), "");
    becomes(false, || metrics(&c).contains("fleet_job_problem{"));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_host_that_is_back_before_it_is_missed_does_not_start_its_run_again() {
    let c = Cluster::boot(&["", "disable_engine=true"]);
    c.job_file("once", GATED, "Retries=0\nMachineID=22222222");
    c.ctl("start --no-block once");
    c.await_running("once");

    // With no leader, nobody takes the assignment back before the host reads it.
    let leader = c.pid(1, "fleet").unwrap();
    signal(leader, "STOP");
    c.host(2).power_off().unwrap();
    c.host(2).power_on().unwrap();
    c.host(2).await_registration().unwrap();
    becomes("true\n", || c.try_via(2, "list-units --no-legend --fields=ready").stdout);
    signal(leader, "CONT");

    becomes(["lost"], || c.run_states("once"));
    assert_eq!(c.count_starts(), 1);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn no_other_end_passes_for_success() {
    let c = Cluster::boot(&[""]);
    let detail_of = |job: &str, text: &str| {
        c.file(job, &format!("{text}\n[X-Fleet]\nRetries=0\n"));
        c.ctl_fails(&format!("start {job}"));
        c.rows(&format!("runs {job} --fields=state,exit,detail")).concat()
    };
    let succeeds = "[Service]\nExecStart=/bin/true";
    assert_has(&detail_of("a", "[Service]\nExecStart=/absent"), "failed 203 its program could not");
    assert_has(
        &detail_of("b", &format!("{succeeds}\nExecStartPre=/bin/false")),
        "failed - a command",
    );
    assert_has(
        &detail_of("c", &format!("[Unit]\nConditionPathExists=/absent\n{succeeds}")),
        "failed - systemd skipped",
    );
    assert_has(
        &detail_of("d", &format!("[Unit]\nRequires=absent.service\n{succeeds}")),
        "failed - Unit absent",
    );
    assert_has(
        &detail_of("e", "[Service]\nExecStart=/bin/sleep 99\nTimeoutStartSec=1"),
        "it timed out",
    );
    assert_has(
        &detail_of("f", &format!("{succeeds}\n[X-Fleet]\nValidate=false")),
        "Validate= has failed",
    );

    // This one exits with 0 when it is told to stop.
    c.job_file("stopped", &format!("trap exit TERM; {GATED}"), "Retries=0");
    c.ctl("start --no-block stopped");
    c.await_running("stopped");
    c.on(1, "systemctl stop stopped");
    becomes(["failed"], || c.run_states("stopped"));

    c.ctl("start --no-block stopped");
    c.await_running("stopped");
    c.on(1, "systemctl stop fleet.socket fleet; systemctl start fleet");
    c.host(1).await_registration().unwrap();
    becomes(["failed", "lost"], || c.run_states("stopped"));
    c.sync();
    assert_eq!(c.count_starts(), 2);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_drain_waits_for_runs_past_its_timeout_unless_it_is_forced() {
    let c = Cluster::boot(&["", ""]);
    c.job_file("nightly", GATED, "Schedule=2190-01-01");
    c.start_on(2, "nightly");
    c.ctl("run --no-block nightly");
    c.ctl("run --no-block --machine host2 ./nightly.service");
    becomes(["running"; 2], || c.run_states("nightly"));

    let mut drain = c.spawn_ctl("drain host2 --ready-timeout 3");
    c.outlast(6);
    assert!(drain.try_wait().unwrap().is_none());
    c.share("gate", "").unwrap();
    let drained = drain.wait_with_output().unwrap();
    assert!(drained.status.success(), "{drained:?}");
    assert_eq!(c.run_states("nightly"), ["succeeded"; 2]);

    c.in_shared("rm gate");
    c.ctl("uncordon host2");
    c.ctl("run --no-block nightly");
    assert_eq!(c.await_running("nightly"), 1);
    assert_has(
        &c.ctl("drain host1 --force --ready-timeout 3"),
        "the run of nightly.service was cut short",
    );
    becomes(["succeeded", "succeeded", "lost"], || c.run_states("nightly"));
    assert_eq!(c.count_starts(), 3);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_run_outlasts_an_outage_that_ends_every_session() {
    let c = Cluster::boot(&["", "disable_engine=true", "disable_engine=true"]);
    c.job_file("once", GATED, "Retries=0");
    c.ctl("cordon host1");
    c.ctl("start --no-block once");
    let host = c.await_running("once");
    c.ctl("uncordon host1");

    for host in [2, 3] {
        c.host(host).cut_off().unwrap();
    }
    c.await_machines(1);
    c.share("gate", "").unwrap();
    becomes(None, || c.pid(host, "once"));
    for host in [2, 3] {
        c.host(host).reconnect().unwrap();
    }
    becomes(["succeeded"], || c.run_states("once"));
    assert_eq!(c.count_starts(), 1);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_run_that_someone_has_meddled_with_is_no_success_even_if_fleetd_was_away() {
    let c = Cluster::boot(&["agent_ttl=30", "agent_ttl=30"]);
    let script = format!("trap \"exit 0\" TERM; {GATED}; ! [ -e /shared/fail ]");
    c.job_file("job.service", &script, "Retries=0\nMachineID=22222222");
    c.ctl("load job.service");
    let run = |is_away: bool, meddling: &str| {
        c.in_shared("rm -f gate fail starts");
        c.ctl("run --no-block job");
        c.await_running("job");
        becomes(1, || c.count_starts());
        let signal = |name| format!("systemctl kill --kill-who=main --signal={name} fleet");
        if is_away {
            c.on(2, &signal("STOP"));
        }
        c.on(2, &format!("cd /shared; {meddling}"));
        becomes(true, || c.on(2, "systemctl is-active job || true") == "inactive\n");
        if is_away {
            c.on(2, &signal("KILL"));
        }
        becomes(true, || c.run_states("job").last().is_some_and(|state| state != "running"));
        c.run_states("job").pop().unwrap()
    };

    let fail_and_reset = "touch fail gate; until systemctl is-failed job; do sleep 0.1; done; systemctl reset-failed";
    assert_eq!(run(true, fail_and_reset), "failed");
    assert_eq!(run(true, "systemctl stop job"), "failed");
    assert_eq!(run(true, "touch gate"), "succeeded");
    let restart = "systemctl restart --no-block job; \
        until [ $(wc -l <starts) = 2 ]; do sleep 0.1; done; touch gate";
    assert_eq!(run(false, restart), "failed");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn run_tries_again_a_machine_that_has_refused_and_spares_a_running_service() {
    let c = Cluster::boot(&[""]);
    c.job_file("job.service", "echo ran", "Retries=0");
    c.on(1, "systemctl mask job.service && systemctl daemon-reload");
    c.ctl("submit job.service");
    assert_has(&c.ctl_fails("run --timeout 2s job"), "has given up waiting for it");
    c.on(1, "systemctl unmask job.service && systemctl daemon-reload");
    let finished = c.try_ctl("run job");
    assert_eq!((&*finished.stdout, &*finished.stderr), ("ran\n", ""));

    c.unit("web", "");
    c.ctl("start web");
    assert_has(&c.ctl_fails("run ./web.service"), "a second copy could harm it");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn run_on_all_fails_for_a_machine_that_has_joined_and_is_lost() {
    let c = Cluster::bare(&["", ""]);
    let [_, worker] = c.init();
    c.on(2, &worker);
    becomes(2, || c.machines_via(1));
    c.host(2).power_off().unwrap();
    becomes(1, || c.machines_via(1));
    let finished = c.run_script("--all", "true");
    assert_eq!(finished.code, Some(1));
    assert_has(&finished.stdout, "the machine is away");
}
