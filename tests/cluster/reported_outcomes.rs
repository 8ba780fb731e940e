//! Rollouts and doctor report what has really happened on the hosts.

use crate::harness::{Cluster, SLEEP, assert_has, becomes};

/// With no pause before a restart, systemd hardly ever shows the service as down.
fn crashing_unless(condition: &str) -> String {
    format!(
        "[Unit]\nStartLimitIntervalSec=0\n[Service]\nRestart=always\nRestartSec=0\n\
         ExecStart=/bin/sh -c '{condition} && exec sleep infinity; sleep 2; exit 1'\n"
    )
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_release_that_crashes_on_all_but_the_canary_is_rolled_back() {
    let c = Cluster::boot(&[""]);
    c.file("web@", SLEEP);
    c.ctl("start web@1 web@2 web@3");
    let good = c.rows("list-units --fields=hash");
    let untouched = c.pid(1, "web@3");
    c.file("web@", &crashing_unless("test %i = 1"));
    assert_has(&c.ctl_fails("apply web@ --min-healthy 4"), "web@2.service on 11111111");
    assert_eq!(c.rows("list-units --fields=hash"), good);
    assert_eq!(c.pid(1, "web@3"), untouched);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn doctor_names_a_crash_loop_whenever_it_looks_and_no_longer_once_it_is_over() {
    let c = Cluster::boot(&[""]);
    c.file("web", &crashing_unless("test -e /shared/mended"));
    c.ctl("start web");
    let restarts = || {
        c.on(1, "systemctl show --value --property NRestarts web").trim().parse::<u32>().unwrap()
    };
    becomes(true, || restarts() >= 3);
    while restarts() < 6 {
        let problems = c.problems();
        assert_has(&problems, "web.service on 11111111");
        // The next run begins at once, and its result must not pass for the crash's.
        assert!(!problems.contains("success") && !problems.contains("ExecStartPre"), "{problems}");
        assert_eq!(c.rows("list-units --fields=ready"), ["false"]);
    }
    c.share("mended", "").unwrap();
    becomes("", || c.problems());
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn restarts_that_are_asked_for_do_not_count_against_the_start_limit() {
    let c = Cluster::boot(&[""]);
    let limit = "[Unit]\nStartLimitBurst=3\nStartLimitIntervalSec=1h\n";
    c.file("web", &format!("{limit}{SLEEP}[Install]\nWantedBy=lab.target\n"));
    c.ctl("start web");
    for command in ["restart --rolling --min-healthy 0s web", "restart web"] {
        for _ in 0..4 {
            c.ctl(command);
            assert_eq!(c.layout(), "1: web");
        }
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_failed_restart_is_said_to_be_put_back_only_if_the_unit_runs_again() {
    let c = Cluster::boot(&[""]);
    c.file("web", &format!("{SLEEP}ExecStartPre=/usr/bin/test ! -e /shared/broken\n"));
    c.ctl("start web");
    c.share("broken", "").unwrap();
    let restart = c.try_ctl("restart --rolling --min-healthy 0s web");
    assert_eq!(restart.code, Some(1));
    assert_has(&restart.stderr, "while rolling back, web.service on 11111111 has failed");
    assert!(!restart.stdout.contains("put back"), "{}", restart.stdout);

    c.on(1, "rm /shared/broken");
    c.ctl("rollout resume web");
    assert_eq!(c.layout(), "1: web");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_undo_waits_for_no_promotion() {
    let c = Cluster::boot(&[""]);
    let stack = "name = 'app'\n[vars]\nv = 100\n[update]\nmin_healthy = '0s'\npromote = 'manual'\n\
        [[group]]\nname = 'web'\nunit = 'web@.service.j2'\ncount = 2\n";
    c.share("app.toml", stack).unwrap();
    c.share("web@.service.j2", "[Service]\nExecStart=/bin/sleep {{ v }}d\n").unwrap();
    c.ctl("apply app.toml");
    c.ctl("rollout promote app");
    let good = c.rows("list-units --fields=hash");
    c.ctl("apply app.toml --set v=200");
    c.ctl("rollout promote app");
    c.ctl("rollout undo app");
    assert_eq!(c.rows("list-units --fields=hash"), good);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_change_to_a_global_names_the_machine_that_is_away() {
    let c = Cluster::boot(&["", "", "disable_engine=true"]);
    let version =
        |seconds| format!("[Service]\nExecStart=/bin/sleep {seconds}d\n[X-Fleet]\nGlobal=true\n");
    let away = "machine 33333333 is away, so if it runs log.service, it keeps the old version";
    c.file("log", &version(1));
    c.ctl("start log");
    c.await_layout("1: log | 2: log | 3: log");
    c.host(3).cut_off().unwrap();
    c.await_machines(2);

    c.file("log", &version(2));
    let applied = c.try_ctl("apply log --min-healthy 0s");
    assert_has(&applied.stderr, away);
    assert_eq!(applied.code, Some(0));
    assert_has(&c.ctl("rollout status log"), away);
    for verb in ["restart", "stop", "start"] {
        assert_has(&c.try_ctl(&format!("{verb} log")).stderr, away);
    }

    c.host(3).reconnect().unwrap();
    becomes(0, || c.keys("lost/").len());
    c.file("log", &version(3));
    assert!(!c.try_ctl("apply log --min-healthy 0s").stderr.contains("is away"));
}
