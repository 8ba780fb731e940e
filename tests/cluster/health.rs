//! `HealthCheck=`, against real listeners on a host.

use crate::harness::{Cluster, assert_has, becomes};

/// Answers each HTTP request with the status in /run/status.
const SERVER: &str = "#!/bin/sh\nwhile read -r line && [ ${#line} -gt 1 ]; do :; done\nprintf 'HTTP/1.1 %s\\r\\n\\r\\n' \"$(cat /run/status)\"\n";

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_unit_is_ready_only_while_its_checks_pass_and_a_failing_one_stops_nothing() {
    let c = Cluster::boot(&[""]);
    c.share("server", SERVER).unwrap();
    let serve = "[Service]\nExecStart=/usr/bin/socat TCP-LISTEN:80%i,fork,reuseaddr 'EXEC:/bin/sh /shared/server'";
    let checks = "HealthCheck=tcp://127.0.0.1:80%i http://127.0.0.1:80%i/ok\nHealthCheck=exec:test -e '/run/go %i'";
    c.file("web@", &format!("{serve}\n[X-Fleet]\n{checks}\n"));
    let state = || c.rows("list-units --fields=active,ready,detail").concat();
    c.on(1, "echo 503 Busy >/run/status");
    assert_has(&c.ctl_fails("start --timeout 2 web@80"), "Gave up waiting for web@80.service");
    becomes(
        "active false HealthCheck=http://127.0.0.1:8080/ok fails: it answers 503 Service Unavailable",
        state,
    );
    let pid = c.pid(1, "web@80");

    c.on(1, "echo 200 OK >/run/status");
    becomes("active false HealthCheck=exec:test… fails: exit status: 1", state);
    let mut start = c.spawn_ctl("start web@80");
    c.on(1, "touch '/run/go 80'");
    assert!(start.wait().unwrap().success());
    assert_eq!(state(), "active true -");

    let revision = c.revision();
    c.outlast(6);
    assert_eq!(c.revision(), revision, "a passing check writes nothing");
    c.on(1, "rm '/run/go 80'");
    becomes(true, || state().starts_with("active false"));
    assert_eq!(c.pid(1, "web@80"), pid);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_check_that_hangs_or_finds_no_listener_fails_and_delays_no_other_unit() {
    let c = Cluster::boot(&[""]);
    c.unit("hangs", "HealthCheck=exec:sleep 1000 & sleep 1000");
    c.unit("deaf", "HealthCheck=tcp://127.0.0.1:9");
    c.unit("fine", "HealthCheck=exec:true");
    c.ctl("start --no-block hangs deaf");
    c.ctl("start fine");
    let details = || c.rows("list-units --fields=detail").join("\n");
    becomes(true, || {
        details().contains("Connection refused") && details().contains("no answer within 5s")
    });
    c.ctl("destroy hangs");
    becomes(1, || c.host(1).processes()["fleet.service"].len());
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn on_unhealthy_restarts_a_unit_that_has_been_healthy_and_no_other() {
    let c = Cluster::boot(&[""]);
    let service = "[Service]\nExecStart=sh -c 'touch /shared/%N-ok; exec sleep infinity'\n";
    let check = "[X-Fleet]\nHealthCheck=exec:test -e /shared/%N-ok\n";
    c.file("wedged", &format!("{service}{check}OnUnhealthy=restart\n"));
    c.file("reported", &format!("{service}{check}"));
    c.unit("never", "HealthCheck=exec:false\nOnUnhealthy=restart");
    c.ctl("start --no-block never");
    c.ctl("start wedged reported");
    let others = || ["never", "reported"].map(|unit| c.pid(1, unit).unwrap());
    let (wedged, before) = (c.pid(1, "wedged"), others());

    c.in_shared("rm reported-ok wedged-ok");
    becomes(true, || c.pid(1, "wedged").is_some_and(|pid| Some(pid) != wedged));
    let expected = ["never.service false", "reported.service false", "wedged.service true"];
    becomes(expected, || c.rows("list-units --fields unit,ready"));
    assert_eq!(others(), before);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn move_after_finds_a_machine_that_works_and_gives_up_after_three() {
    let c = Cluster::boot(&[""; 4]);
    let write = |name, script, options| {
        let service = format!("[Service]\nExecStart=sh -c '{script}'\n{options}\n");
        c.file(name, &format!("{service}[X-Fleet]\nMoveAfter=3/1m\n"));
    };
    let loops = "Restart=always\nRestartSec=1\n[Unit]\nStartLimitIntervalSec=0";
    write("picky", "[ %H != host1 ] && exec sleep infinity", loops);
    write("broken", "echo %H >>/shared/tried; false", "");
    write("release@", "echo %n %H >>/shared/release; false", "");
    c.ctl("cordon host2 host3 host4");
    c.ctl("start --no-block picky");
    becomes(true, || c.ctl("list-units").contains("picky"));
    c.ctl("uncordon host2 host3 host4");
    c.ctl("start --no-block broken release@1 release@2 release@3");

    becomes(true, || c.hosts_of("picky").iter().any(|host| *host != 1));
    assert_has(&c.ctl("explain picky"), "it kept failing on 11111111: it was restarted 3 times");
    becomes(true, || c.problems().contains("it has failed on 3 machines, so it is left here"));
    c.outlast(6);
    let lines = |file| {
        std::collections::BTreeSet::from_iter(c.shared_text(file).lines().map(str::to_owned))
    };
    assert_eq!((lines("tried").len(), c.shared_text("tried").lines().count()), (3, 3));
    assert_eq!(lines("release").len(), 3, "a release that fails everywhere is not moved");
}
