//! `exec`, in units that are sandboxed and on other machines.

use super::PATIENT;
use crate::harness::{Cluster, assert_has, becomes};

const SANDBOXED: &str = "[Service]\nDynamicUser=yes\nPrivateNetwork=yes\nStateDirectory=vault\n\
    WorkingDirectory=/var/lib/vault\nEnvironment=COLOUR=green\nUMask=0077\n\
    ExecStart=sh -c 'echo private >/tmp/note; exec sleep infinity'\n\
    [X-Fleet]\nSecret=password\nPort=http=8123\n";

fn scopes(c: &Cluster, host: usize) -> String {
    c.on(host, "systemctl list-units --plain --no-legend 'fleet-exec-*'")
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_command_gets_the_units_context_and_the_callers_streams_and_is_recorded() {
    let c = Cluster::joined(&[PATIENT; 2]);
    c.on(1, "printf hunter2 | fleetctl secret set password");
    c.file("vault", SANDBOXED);
    c.start_on(2, "vault");
    let pid = c.pid(2, "vault");
    let exec = |script: &str| c.try_on(1, &format!("fleetctl exec vault -- sh -c '{script}'"));
    becomes("private\n", || exec("cat /tmp/note").stdout);

    let facts = "hostname; echo $COLOUR $PORT_HTTP $(cat $CREDENTIALS_DIRECTORY/password); basename $(pwd); \
        grep -c : /proc/net/dev; nice; cat /proc/self/oom_score_adj; env | grep -c FLEET";
    assert_eq!(exec(facts).stdout, "host2\ngreen 8123 hunter2\nvault\n1\n0\n0\n0\n");
    assert_eq!(exec("id -u").stdout, c.on(2, "systemctl show --value --property UID vault"));
    let failed = exec("echo out >/dev/stdout; echo err >/dev/stderr; exit 7");
    assert_eq!((failed.code, &*failed.stdout, &*failed.stderr), (Some(7), "out\n", "err\n"));
    assert_eq!(exec("kill -KILL $$").code, Some(137));
    assert_eq!(exec("umask").stdout, "0077\n");
    assert_eq!(c.try_ctl("exec vault PASSWORD=hunter2 psql").code, Some(127));
    assert_eq!(c.on(1, "fleetctl exec vault -- echo '$HOME %n' --json"), "$HOME %n --json\n");
    c.on(
        1,
        "head -c 5000000 /dev/urandom >/tmp/in && fleetctl exec vault cat </tmp/in | cmp - /tmp/in",
    );

    c.share(
        "interactive",
        "stty rows 33 cols 99; fleetctl exec vault -- sh -c 'stty size </dev/tty; exit 4'",
    )
    .unwrap();
    let on_terminal =
        c.try_on(1, "script --quiet --return --command 'sh /shared/interactive' /dev/null");
    assert_has(&on_terminal.stdout, "33 99");
    assert_eq!(on_terminal.code, Some(4));

    let events = c.ctl("events vault --user root --lines 100");
    assert_has(&events, "[root on host1] vault.service on 22222222 asked to exec echo\n");
    assert!(!events.contains("HOME") && !events.contains("hunter2"), "{events}");
    assert_eq!(c.pid(2, "vault"), pid);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn nothing_of_a_command_outlasts_it_its_caller_or_its_unit() {
    let c = Cluster::joined(&[PATIENT; 2]);
    c.unit("all", "Global=true");
    c.ctl("start all");
    assert_has(
        &c.ctl_fails("exec all true"),
        "is on 2 machines; pick one, as with --machine host1",
    );
    assert_eq!(
        c.on(1, "fleetctl exec all --machine host1 -- sh -c 'sleep 1000 & echo left'"),
        "left\n"
    );
    becomes("", || scopes(&c, 1));

    // Input that has broken off must not look complete.
    c.share("import", "touch /shared/begun; cat; touch /shared/complete").unwrap();
    let command =
        "mkfifo /run/input; exec fleetctl exec all --machine host2 sh /shared/import 0<>/run/input";
    c.on(1, &format!("systemd-run --unit lab-exec sh -c '{command}'"));
    becomes(true, || c.shared().join("begun").exists());
    c.on(1, "systemctl kill --kill-who=main --signal=KILL lab-exec");
    becomes("", || scopes(&c, 2));
    assert!(!c.shared().join("complete").exists());

    let waiting = c.spawn_ctl("exec all --machine host2 sleep 1000");
    becomes(false, || scopes(&c, 2).is_empty());
    c.ctl("stop all");
    let cut_off = waiting.wait_with_output().unwrap();
    assert_eq!(cut_off.status.code(), Some(255));
    assert_has(&String::from_utf8_lossy(&cut_off.stderr), "the unit's process has ended");
    assert_has(&c.ctl_fails("exec all --machine host2 true"), "has no running process");
    assert_has(&c.ctl_fails("exec dbus true"), "dbus.service");
}
