//! Users' text never reaches a terminal raw, and still reaches a file exactly.

use fleet_lab::finish;
use serde_json::Value;

use crate::harness::{Cluster, SLEEP, assert_has, becomes};
use crate::ssh::with_sshd;

/// It sets the window's title, blinks by ESC and by C1, and reverses the text.
const HOSTILE: &str = "\x1b]0;x\x07\x1b[5m\u{9b}5m\u{202e}";
const ESCAPED: &str = r"\u001b]0;x\u0007\u001b[5m\u009b5m\u202e";

/// All that a shell command on host 1 sends to a pseudo-terminal.
fn on_terminal(c: &Cluster, command: &str) -> String {
    c.share("command", command).unwrap();
    run(c, "TERM=xterm script --quiet --command 'stty cols 200 rows 50; sh command' /dev/null")
}

fn through_pipe(c: &Cluster, command: &str) -> String {
    run(c, &format!("{command} 2>&1"))
}

fn run(c: &Cluster, script: &str) -> String {
    let ssh = "SSH_AUTH_SOCK=/run/agent FLEETCTL_SSH_USERNAME=root \
               FLEETCTL_STRICT_HOST_KEY_CHECKING=false";
    let script = format!("cd /shared; export {ssh}; {script}");
    finish(&mut c.host(1).command(&script).unwrap()).unwrap().stdout
}

/// Our own colours and spinner use ESC too, so on a terminal this looks for the hostile codes.
#[track_caller]
fn assert_safe(c: &Cluster, command: &str) {
    let terminal = on_terminal(c, command);
    for code in ["\x1b]", "\x07", "\x1b[5m", "\u{9b}", "\u{202e}"] {
        assert!(!terminal.contains(code), "{command}: {terminal:?}");
    }
    assert!(terminal.contains("202e"), "{command} does not show the text: {terminal:?}");
}

#[track_caller]
fn assert_safe_everywhere(c: &Cluster, command: &str) {
    assert_safe(c, command);
    let piped = through_pipe(c, command);
    assert!(!piped.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']), "{command}: {piped:?}");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn no_command_prints_a_units_or_a_stacks_escape_codes() {
    let c = Cluster::boot(&[""]);
    let text = format!("[Unit]\nDescription={HOSTILE}\n{SLEEP}");
    c.file("web", &text);
    c.unit("waits", &format!("MachineMetadata=role={HOSTILE}"));
    c.unit("wrong", &format!("Global={HOSTILE}\r\nOnMachineLoss={HOSTILE}"));
    c.share(&format!("{HOSTILE}.toml"), "name = 1").unwrap();
    c.share("app.service.j2", format!("[Unit]\nDescription={{{{ v }}}}\n{SLEEP}")).unwrap();
    let group = "[[group]]\nname='g'\nunit='app.service.j2'\nupdate.min_healthy=0";
    c.share("s.toml", format!("name='s'\n[vars]\nv='1'\n{group}")).unwrap();
    c.ctl("start web");
    c.ctl("start --no-block waits");
    c.ctl("apply s.toml");
    c.sync();

    for arguments in [
        "explain waits",
        "explain waits --json",
        "events",
        "events --json",
        "start waits --timeout 1",
        "list-unit-files --fields=unit,desc",
        "list-unit-files --json",
        "cat web --json",
        "snapshot",
        "lint wrong.service",
        "lint wrong.service --json",
        "lint *x*.toml",
        "submit wrong",
        "*x*.toml",
        &format!("diff s.toml --set 'v={HOSTILE}'"),
        &format!("diff s.toml --json --set 'v={HOSTILE}'"),
    ] {
        assert_safe_everywhere(&c, &format!("fleetctl {arguments}"));
    }
    assert_safe_everywhere(&c, "fleetd --config no-*x*.toml$(echo *x*.toml) init");
    assert_safe_everywhere(&c, "fleetd *x*.toml");

    assert_safe(&c, "fleetctl backup -");
    assert_has(&on_terminal(&c, "fleetctl cat web"), &format!("Description={ESCAPED}\r\n"));
    assert_eq!(through_pipe(&c, "fleetctl cat web"), text);
    let json: Value = serde_json::from_str(&c.ctl("cat web --json")).unwrap();
    assert_eq!(json["contents"], text);
    assert_has(&through_pipe(&c, "fleetctl backup -"), "\u{9b}5m\u{202e}");

    assert_has(&on_terminal(&c, "fleetctl list-units"), "\x1b[32mactive\x1b[0m");
    assert_has(&on_terminal(&c, "fleetctl cat nothing"), "\x1b[31mError\x1b[0m: ");
    let diff = on_terminal(&c, &format!("fleetctl diff s.toml --set 'v={HOSTILE}'"));
    assert_has(&diff, &format!("\x1b[32m+Description={ESCAPED}\x1b[0m"));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn status_and_journal_are_escaped_by_every_route() {
    let c = with_sshd();
    c.share("message", format!("{HOSTILE}\n")).unwrap();
    let service = "[Service]\nExecStart=/bin/sh -c 'cat /shared/message; exec sleep 999'";
    c.file("web@", &format!("[Unit]\nDescription={HOSTILE}\n{service}\n[X-Fleet]\nMachineID=%i\n"));
    c.ctl("start web@11111111 web@22222222");

    // These go through the API, to a local program, and through ssh.
    for target in ["web@11111111", "--ssh web@11111111", "--ssh web@22222222"] {
        let raw_journal = format!("fleetctl journal --output cat {target}");
        // The message may come before systemd's own line about the start, and so be the first.
        let lines = || format!("\n{}", through_pipe(&c, &raw_journal));
        becomes(true, || lines().contains(&format!("\n{HOSTILE}\n")));
        assert_safe(&c, &raw_journal);
        assert_safe_everywhere(&c, &format!("fleetctl status {target}"));
        let status = on_terminal(&c, &format!("fleetctl status {target}"));
        assert_has(&status, "Active: active (running)");
        assert!(!status.contains(r"\u000d"), "{status:?}");
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_daemons_journal_holds_no_escape_codes() {
    let c = Cluster::boot(&[""]);
    c.host(1).configure("agent_ttl=\x1b[5m\u{202e}").unwrap();
    c.on(1, "systemctl reload fleet");
    c.await_log(1, r"agent_ttl=\u001b[5m\u202e cannot be used");
}
