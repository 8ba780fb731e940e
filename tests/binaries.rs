//! What the two programs do with no cluster, and no root.
#![cfg(test)]

use std::process::Command;

use fleet_lab::{Finished, finish};

fn fleetctl(arguments: &str) -> Finished {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fleetctl"));
    command.env_clear().env("FLEETCTL_ENDPOINT", "unix:///nonexistent/fleet.sock");
    finish(command.args(arguments.split_whitespace())).unwrap()
}

#[track_caller]
fn assert_fails(finished: Finished, message: &str) {
    assert_eq!((finished.code, finished.stdout.as_str()), (Some(1), ""), "{finished:?}");
    assert!(finished.stderr.contains(message), "{finished:?}");
}

#[test]
fn an_unreachable_socket_is_named_with_the_fix() {
    assert_fails(
        fleetctl("list-units"),
        "cannot reach fleetd at unix:///nonexistent/fleet.sock: No such file or directory \
         (os error 2); start it with `systemctl start fleet.socket`",
    );
    assert_fails(fleetctl("--endpoint /run/fleet.sock list-units"), "write unix:///path");
}

#[test]
fn a_socket_that_never_answers_is_given_up_on() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("silent");
    let _listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
    for command in ["list-units --request-timeout 0.2", "stop web --timeout 0.2"] {
        let finished = fleetctl(&format!("--endpoint unix://{} {command}", path.display()));
        assert_fails(finished, "did not answer within");
    }
}

#[test]
fn fleetd_refuses_a_bad_or_missing_configuration() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("fleet.conf");
    let fleetd = || finish(Command::new(env!("CARGO_BIN_EXE_fleetd")).arg("--config").arg(&path));
    assert_fails(fleetd().unwrap(), "cannot read");
    std::fs::write(&path, "# Times.\nagent_ttl=soon\n").unwrap();
    assert_fails(fleetd().unwrap(), "fleet.conf:2: agent_ttl=soon cannot be used: give a time");
}
