//! No Jinja template, however hostile, costs a daemon more than an error.

#[path = "../hostile/mod.rs"]
mod hostile;

use fleet_lab::memory_mib;
use hostile::{SELF_REFERENCE, SLOW, Sample};

use crate::harness::{Cluster, SLEEP, assert_has, becomes, signal};

/// The renderers that a host's daemon is running.
fn renderers(c: &Cluster, host: usize) -> Vec<u32> {
    let is_renderer = |pid: &u32| {
        let words = std::fs::read_to_string(format!("/proc/{pid}/cmdline"));
        words.is_ok_and(|words| words.contains("render-stack"))
    };
    let pids = c.host(host).processes().remove("fleet.service").unwrap_or_default();
    pids.into_iter().filter(is_renderer).collect()
}

/// Waits for a renderer that has set its limits.
fn await_renderer(c: &Cluster, host: usize) -> u32 {
    let has_limits = |pid: &u32| {
        let limits = std::fs::read_to_string(format!("/proc/{pid}/limits"));
        limits.is_ok_and(|limits| limits.contains(&(80 * 1024 * 1024).to_string()))
    };
    let mut found = None;
    becomes(true, || {
        found = renderers(c, host).into_iter().find(has_limits);
        found.is_some()
    });
    found.unwrap()
}

/// A parent `p`, and a running child whose template turns hostile when `p` sets `v` to 2.
fn deploy_child(c: &Cluster, hostile: &str) {
    let template = format!("{SLEEP}# {{% if v == 2 %}}{hostile}{{% endif %}}\n");
    c.share("child.service.j2", template).unwrap();
    c.share("p.toml", "name='p'\n[vars]\nv=1").unwrap();
    let group = "[[group]]\nname='g'\nunit='child.service.j2'\nupdate.min_healthy=0";
    c.share("child.toml", format!("name='child'\nparent='p'\n{group}")).unwrap();
    c.ctl("apply p.toml");
    c.ctl("apply child.toml");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn hostile_and_oversized_stacks_leave_the_daemon_running_and_small() {
    let c = Cluster::boot(&[""]);
    let daemon = c.pid(1, "fleet").unwrap();
    let mut samples = hostile::unrenderable(&c.shared());
    samples.extend(hostile::oversized(&c.shared(), ""));
    for Sample { file, expected } in samples {
        let error = c.ctl_fails(&format!("diff {file}"));
        for part in &expected {
            assert_has(&error, part);
        }
    }
    c.share("set.toml", "name='set'\n[vars]\nv={}").unwrap();
    let keys = ["a"; 70].join(".");
    let deep = format!("{}1{}", format!("{{{keys}=").repeat(70), "}".repeat(70));
    let error = c.ctl_fails(&format!("apply set.toml --set v={deep}"));
    assert_has(&error, "Error: --set v: ");
    assert_has(&error, "the limit");
    let by_etcd = "--driver etcd --endpoint http://10.77.0.201:2379 apply itself.toml";
    assert_has(&c.ctl_fails(by_etcd), "itself.service.j2: rendering needs more than the limit");

    assert_eq!(c.pid(1, "fleet"), Some(daemon));
    assert_eq!(c.keys("stack/"), Vec::<String>::new());
    let peak = memory_mib(daemon, "VmHWM:").unwrap();
    println!("the daemon's peak was {peak:.0} MiB");
    assert!(peak < 100.0, "the daemon took {peak} MiB");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_child_that_cannot_be_rendered_kills_no_leader_and_is_tried_once() {
    let c = Cluster::boot(&["", ""]);
    deploy_child(&c, SELF_REFERENCE);
    let daemons = [c.pid(1, "fleet"), c.pid(2, "fleet")];
    let workloads = c.workloads();
    let limit = "child.service.j2: rendering needs more than the limit of 8 MiB of stack";
    assert_has(&c.ctl_fails("apply p.toml --set v=2"), limit);
    assert_has(&c.ctl_fails("rollout retry child"), limit);
    assert_eq!([c.pid(1, "fleet"), c.pid(2, "fleet")], daemons);

    // Another try would write the child's record again.
    let record = || c.etcd("get /_coreos.com/fleet/stack/child --write-out fields");
    let version = || record().lines().find(|line| line.contains("ModRevision")).map(String::from);
    let stored = version().unwrap();
    c.on(c.leader(), "systemctl kill --signal KILL fleet");
    becomes(2, || c.machines_via(1).min(c.machines_via(2)));
    c.sync();
    assert_eq!(version(), Some(stored));
    assert_has(&c.ctl("rollout status child"), limit);

    c.ctl("apply p.toml --set v=3");
    assert_eq!(c.rows("stack list --fields=detail"), ["-", "-"]);
    assert_eq!(c.workloads(), workloads);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_leader_schedules_while_a_child_renders_and_tries_again_if_the_renderer_is_killed() {
    let c = Cluster::boot(&[""]);
    deploy_child(&c, SLOW);
    assert_has(
        &c.try_ctl("apply p.toml --set v=2 --no-block").stderr,
        "will not be able to follow",
    );

    let renderer = await_renderer(&c, 1);
    signal(renderer, "STOP");
    let proc = |file| std::fs::read_to_string(format!("/proc/{renderer}/{file}")).unwrap();
    assert_eq!(proc("oom_score_adj"), "1000\n");
    const NICE_FIELD: usize = 18;
    assert!(proc("stat").split(' ').nth(NICE_FIELD).unwrap().parse::<i32>().unwrap() >= 0);
    c.sync();
    assert_eq!(renderers(&c, 1), [renderer]);

    signal(renderer, "KILL");
    c.await_log(1, "the stack child has yet to follow its parent");
    becomes(true, || c.ctl("rollout status child").contains("the limit of 5 s of CPU time"));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_daemon_whose_program_was_replaced_still_renders() {
    let c = Cluster::boot(&[""]);
    c.on(1, "cp /usr/local/bin/fleetd /shared/fleetd");
    let drop_in = "[Service]\nExecStart=\nExecStart=/shared/fleetd\n";
    c.host(1).write("/etc/systemd/system/fleet.service.d/copy.conf", drop_in).unwrap();
    c.on(1, "systemctl daemon-reload && systemctl restart fleet && rm /shared/fleetd");
    deploy_child(&c, "");
    assert_eq!(c.layout(), "1: child");
}
