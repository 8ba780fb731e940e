//! Drains, moves and rebalances of real processes.

use crate::fence::overlap_detector;
use crate::harness::{Cluster, assert_has, becomes};

/// Notes in /shared/log when it has started, and when it has stopped, which takes a moment.
fn logging(options: &str) -> String {
    format!(
        "[Service]\nExecStart=/bin/sleep infinity\nExecStartPost=/bin/sh -c 'echo up %N %H >>/shared/log'\n\
         ExecStopPost=/bin/sh -c 'sleep 0.5; echo down %N %H >>/shared/log'\n[X-Fleet]\n{options}\n"
    )
}

/// It is ready on a host once that has /run/ready, as the first has from the start.
const GATED: &str = "HealthCheck=exec:test -e /run/ready";

/// Starts the units on the first host.
fn start_on_first(c: &Cluster, units: &str) {
    let others = (2..=c.hosts.len()).map(|host| format!(" {host}")).collect::<String>();
    c.on(1, "touch /run/ready");
    c.ctl(&format!("cordon{others}"));
    c.ctl(&format!("start {units}"));
    c.ctl(&format!("uncordon{others}"));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_drain_hands_over_in_order_and_returns_only_when_the_host_is_empty() {
    let c = Cluster::boot(&["", ""]);
    c.file("app", &logging("Overlap=true"));
    c.file("side", &logging("MachineOf=app.service\nOverlap=true"));
    c.file("one", &logging("OnMachineLoss=fence"));
    c.file("log", &logging("Global=true"));
    start_on_first(&c, "app side one log");
    c.await_layout("1: app log one side | 2: log");
    let told = c.on(1, "fleetctl drain --max-in-flight 1 $(cat /proc/sys/kernel/hostname)");
    assert_eq!(c.layout(), "1: | 2: app log one side");
    assert_has(&told, "[2/2] Moved app.service side.service from 11111111 to 22222222");
    let log = c.shared_text("log");
    let at = |line: &str| log.find(line).unwrap_or_else(|| panic!("{line} is not in:\n{log}"));
    assert!(
        at("up app host2").max(at("up side host2"))
            < at("down app host1").min(at("down side host1")),
        "{log}"
    );
    assert!(
        at("down one host1") < at("up one host2") && at("up one host2") < at("up app host2"),
        "{log}"
    );
    assert!(log.ends_with("down log host1\n"), "{log}");

    c.host(1).power_off().unwrap();
    c.host(1).power_on().unwrap();
    c.host(1).await_registration().unwrap();
    c.ctl("drain 1");
    assert_eq!(c.rows("list-machines --fields=state"), ["drained", "open"]);
    let before = c.workloads();
    c.ctl("uncordon 1");
    c.await_layout("1: log | 2: app log one side");
    assert_eq!(c.workloads()[1..], before);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn what_cannot_move_keeps_running_and_is_named_until_it_is_forced() {
    let c = Cluster::boot(&["", ""]);
    c.unit("disk", "OnMachineLoss=wait");
    c.unit("slow", &format!("{GATED}\nOverlap=true"));
    c.file(
        "picky",
        "[Service]\nExecStartPre=/usr/bin/test -e /run/ready\nExecStart=/bin/sleep infinity\n\
         [X-Fleet]\nOverlap=true\n",
    );
    c.unit("log", "Global=true");
    start_on_first(&c, "disk slow picky log");
    c.await_layout("1: disk log picky slow | 2: log");
    let before = c.workloads();
    let told = c.ctl_fails("drain 1 --ready-timeout 2");
    assert_has(
        &told,
        "Cannot move disk.service from 11111111: disk.service has OnMachineLoss=wait",
    );
    assert_has(&told, "on 22222222, picky.service failed: a command such as ExecStartPre= failed");
    assert_has(&told, "slow.service was not ready within 2s (unhealthy: HealthCheck=exec:test");
    assert_eq!(c.workloads(), before);

    assert_has(&c.ctl("drain 1 --force --ready-timeout 1"), "Stopped disk.service on 11111111");
    assert!(c.layout().starts_with("1: |"), "{}", c.layout());
    c.ctl("uncordon 1");
    c.await_layout("1: disk log | 2: log slow");
    assert_eq!(
        c.rows("list-operations --fields=id,state,progress"),
        ["1 failed 3/3", "2 done 3/3"]
    );
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_drain_outlasts_its_command_and_the_leader_and_repeats_nothing() {
    let c = Cluster::boot(&["disable_engine=true", "", "", ""]);
    let leader = c.leader();
    let (to, spare) = match leader {
        2 => (3, 4),
        3 => (2, 4),
        _ => (2, 3),
    };
    c.file("u@", &logging(GATED));
    start_on_first(&c, "u@1 u@2 u@3");
    c.ctl(&format!("cordon {leader} {spare}"));
    let mut drain = c.spawn_ctl("drain 1 --max-in-flight 2");
    becomes(2, || c.workloads().iter().filter(|(host, ..)| *host == to).count());
    drain.kill().unwrap();
    drain.wait().unwrap();
    c.host(leader).power_off().unwrap();
    c.await_machines(3);
    assert_eq!(
        c.rows("list-operations --fields=state,progress,request"),
        ["running 0/3 drain 11111111"]
    );
    assert_has(&c.ctl_fails("rebalance"), "operation 1 (drain 11111111) is under way");
    assert_has(&c.ctl_fails("drain 1 --timeout 1"), "is already under way");
    assert_eq!(c.workloads().len(), 5);
    c.on(to, "touch /run/ready");
    c.ctl("operation 1 --follow");
    assert_eq!(c.workloads().iter().map(|(host, ..)| *host).collect::<Vec<_>>(), [to; 3]);
    assert_eq!(c.shared_text("log").matches("up ").count(), 6);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn cancelling_takes_back_the_new_copy() {
    let c = Cluster::boot(&["", ""]);
    c.unit("u@", GATED);
    start_on_first(&c, "u@1 u@2");
    let before = c.workloads();
    assert_eq!(c.ctl("drain 1 --no-block --max-in-flight 1"), "1\n");
    c.await_layout("1: u@1 u@2 | 2: u@1");
    c.ctl("cancel 1");
    assert_eq!(c.workloads(), before);
    assert_has(&c.ctl("operation 1"), "cancelled, 2/2 steps");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_drain_never_succeeds_on_a_host_that_cannot_confirm() {
    let c = Cluster::boot(&["", "disable_engine=true"]);
    c.unit("log", "Global=true");
    c.ctl("start log");
    c.await_layout("1: log | 2: log");
    c.host(2).cut_off().unwrap();
    assert_has(&c.ctl_fails("drain 2"), "was lost before it had confirmed that it is empty");
    assert!(c.pid(2, "log").is_some());
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_fenced_unit_never_runs_twice_and_goes_back_if_it_fails() {
    let c = Cluster::boot(&["", "metadata=az=b", "metadata=az=b"]);
    c.file(
        "one",
        &overlap_detector(
            "/shared/one.lock",
            &format!("TimeoutStopSec=1\n[X-Fleet]\nOnMachineLoss=fence\n{GATED}"),
        ),
    );
    start_on_first(&c, "one");
    assert_has(&c.ctl_fails("move one --to 2 --ready-timeout 3"), "was not ready within 3s");
    c.await_layout("1: one | 2: | 3:");
    c.on(3, "touch /run/ready");
    c.ctl("move one --to az=b --exclude 1 2");
    assert_eq!(c.layout(), "1: | 2: | 3: one");
    assert_eq!(c.shared_text("violations"), "");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_move_frees_a_waiting_unit_from_its_lost_machine() {
    let c = Cluster::boot(&["", "", ""]);
    c.unit("disk", "OnMachineLoss=wait");
    c.ctl("start disk");
    c.host(1).power_off().unwrap();
    becomes(true, || c.ctl("explain disk").contains("is not placed"));
    c.ctl("move disk --to 3");
    assert_eq!(c.layout(), "1: | 2: | 3: disk");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_rebalance_keeps_to_its_limits_and_a_second_one_moves_nothing() {
    let c = Cluster::boot(&["", "", ""]);
    c.unit("u@", GATED);
    start_on_first(&c, "u@1 u@2 u@3 u@4 u@5 u@6");
    c.ctl("rebalance --max-moves 3 --max-in-flight 2 --no-block");
    becomes(8, || c.workloads().len());
    c.sync();
    assert_eq!(c.workloads().len(), 8);
    for host in [2, 3] {
        c.on(host, "touch /run/ready");
    }
    assert_eq!(c.ctl("operation 1 --follow").matches("Moved").count(), 3);
    assert_eq!(c.ctl("rebalance").matches("Moved").count(), 1);
    let even = c.workloads();
    assert_eq!(even.iter().map(|(host, ..)| *host).collect::<Vec<_>>(), [1, 1, 2, 2, 3, 3]);
    assert_eq!(c.ctl("rebalance"), "Nothing to move\n");
    assert_eq!(c.workloads(), even);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_move_of_a_unit_that_may_not_overlap_says_that_it_stops_first() {
    let c = Cluster::boot(&[""; 2]);
    c.unit("solo", "");
    start_on_first(&c, "solo");
    let output = c.ctl("move solo");
    let steps: Vec<_> = output.lines().filter_map(|line| line.strip_prefix("[1/1] ")).collect();
    // A stage that passes at once may go unseen.
    let passing = ["Queued solo.service on 11111111", "Started solo.service on 22222222"];
    let steps: Vec<_> = steps.into_iter().filter(|step| !passing.contains(step)).collect();
    let expected = [
        "Stopping solo.service on 11111111 before starting on 22222222",
        "Moved solo.service from 11111111 to 22222222",
    ];
    assert_eq!(steps, expected);
}
