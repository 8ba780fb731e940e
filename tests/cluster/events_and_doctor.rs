//! Watching a cluster: events, doctor, metrics, probes and the journal's fields.

use std::io::{BufRead, BufReader};

use fleet_lab::{Lab, assert_transcript, finish};

use crate::harness::{Cluster, PREFIX, SLEEP, assert_has, becomes, blueprint};

/// The body of an HTTP GET on a host's socket, followed by the status code.
fn get(c: &Cluster, host: usize, path: &str) -> String {
    c.on(host, &format!("curl --silent --write-out '%{{http_code}}' --unix-socket /run/fleet.sock http://fleet{path}"))
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn events_say_who_did_what_and_why_units_were_placed_moved_and_failed() {
    let c = Cluster::boot(&["", "disable_engine=true"]);
    c.file("web@", SLEEP);
    c.file("broken", "[Service]\nExecStart=/bin/false\n");
    c.unit("picky", "MachineMetadata=disk=ssd");
    let mut following = c.spawn_ctl("events web@ --follow --json");
    let mut lines = BufReader::new(following.stdout.take().unwrap()).lines();
    c.try_via(2, "start web@1 web@2").ok().unwrap();
    c.ctl_fails("start broken");
    c.ctl("start --no-block picky");
    c.ctl("metadata set 11 az=a");
    assert!(lines.any(|line| line.unwrap().contains("placed: ")));
    c.on(1, "systemctl restart fleet");
    c.host(2).power_off().unwrap();
    let moved: serde_json::Value = lines
        .map(|line| serde_json::from_str(&line.unwrap()).unwrap())
        .find(|event: &serde_json::Value| event["text"].as_str().unwrap().starts_with("moved"))
        .unwrap();
    assert_eq!(moved["unit"], "web@2.service");
    assert_eq!(moved["actor"], "engine");
    following.kill().and_then(|()| following.wait()).unwrap();

    let fleetctl = c.transcript();
    fleetctl.succeeds("events web@1");
    fleetctl.succeeds("events web@2");
    assert_transcript!(fleetctl);

    // The order of the whole history depends on timing, and so do the reasons for a refusal.
    let history = c.ctl("events");
    for line in [
        "[engine] machine 11111111 now leads the cluster",
        "[engine] broken.service on 11111111 failed: ",
        "[engine] picky.service unplaced: ",
        "[root on host1] machine 11111111 metadata az=a",
        "[engine] machine 22222222 is lost",
    ] {
        assert_has(&history, line);
    }
    assert_eq!(c.ctl("events --machine 2222 --lines 1").lines().count(), 1);
    assert!(!c.ctl("events picky").contains("web@"));
    assert_has(
        &c.on(1, "journalctl --output cat FLEET_UNIT=web@1.service PRIORITY=6"),
        "starting web@1.service",
    );
    assert_has(&c.on(1, "journalctl --output cat --priority warning --unit fleet"), "is lost");
    assert_has(&c.on(1, "journalctl --output cat 'FLEET_ACTOR=root on host1'"), "metadata az=a");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_history_is_bounded_and_keeps_the_latest() {
    let c = Cluster::boot(&["resync_interval=0.5"]);
    for batch in 0..21 {
        let puts: String =
            (0..100).map(|n| format!("put {PREFIX}~event/00-{batch:02}-{n:02} \"\"\n")).collect();
        c.share("puts", format!("\n{puts}\n\n")).unwrap();
        c.on(1, &format!("etcdctl --endpoints {} txn </shared/puts", c.etcd[0].url()));
    }
    becomes(2_000, || c.keys("~event/").len());
    assert_has(&c.ctl("events"), "now leads the cluster");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn doctor_probes_and_metrics_report_each_problem() {
    let mut plan = blueprint(&["", "disable_engine=true"]);
    plan.etcd_flags.push("--quota-backend-bytes=4194304".into());
    let c = Cluster(Lab::boot(&plan).unwrap());
    c.file("web", SLEEP);
    c.ctl("start web");
    for part in ["% of 4 MiB\n", "11111111 (host1)", "2 alive", "cannot survive the loss of one"] {
        becomes(true, || c.try_ctl("doctor").ok().is_ok_and(|report| report.contains(part)));
    }
    assert_eq!(["/healthz", "/readyz"].map(|path| get(&c, 2, path)), ["ok\n200"; 2]);
    let await_problem = |host, words: &str| {
        let is_reported = |finding: &serde_json::Value| {
            finding["level"] == "problem"
                && finding.to_string().contains(words)
                && finding["advice"].is_string()
        };
        becomes((Some(1), true), || {
            let doctor = c.try_via(host, "doctor --json");
            (
                doctor.code,
                serde_json::from_str::<Vec<_>>(&doctor.stdout)
                    .is_ok_and(|findings| findings.iter().any(is_reported)),
            )
        });
    };

    c.unit("picky", "MachineMetadata=disk=ssd");
    c.ctl("start --no-block picky");
    await_problem(2, "picky.service is unplaced: ");
    for line in [
        "fleet_engine_task_count_total{type=\"attemptscheduleunit\"} 1\n",
        "fleet_engine_task_failure_count_total{type=\"unscheduleunit\"} 0\n",
        "fleet_engine_reconcile_failure_count_total{type=\"schedule\"} 1\n",
        "fleet_engine_reconcile_count_total ",
        "fleet_engine_reconcile_duration_second_count ",
        "fleet_registry_operation_count_total{type=\"set\"} ",
        "fleet_cluster_units{state=\"running\"} 1\n",
        "fleet_cluster_units{state=\"unplaced\"} 1\n",
        "fleet_cluster_machines{state=\"alive\"} 2\n",
        "fleet_agent_units{state=\"running\"} 1\n",
        "fleet_engine_leader_start_time 1",
        "fleet_ready 1\n",
    ] {
        becomes(true, || get(&c, 1, "/metrics").contains(line));
    }
    assert_has(&get(&c, 2, "/metrics"), "fleet_engine_leader_start_time 0\n");

    c.on(2, "systemctl stop dbus.socket dbus");
    await_problem(1, "22222222 (host2): it cannot reach systemd");
    assert_eq!(get(&c, 2, "/readyz"), "not ready: it cannot reach systemd over D-Bus\n503");
    c.on(2, "systemctl start dbus");
    c.on(1, "systemctl stop fleet.socket fleet");
    await_problem(2, "no engine leads");

    let filler = "x".repeat(100_000);
    becomes(true, || finish(c.etcdctl().args(["put", "filler", &filler])).unwrap().code != Some(0));
    await_problem(2, "out of space");
    c.etcd[0].power_off().unwrap();
    await_problem(2, "cannot reach etcd");
    becomes("not ready: its heartbeats are not getting through\n503", || get(&c, 2, "/readyz"));
    assert_eq!(get(&c, 2, "/healthz"), "ok\n200");
    assert_has(&get(&c, 2, "/metrics"), "fleet_ready 0\n");
}
