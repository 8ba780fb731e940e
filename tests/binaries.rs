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

#[test]
fn version_and_help_need_no_cluster() {
    let line = format!("fleetctl version {}\n", env!("CARGO_PKG_VERSION"));
    for arguments in ["version", "--version", "-version", "-v"] {
        assert_eq!(fleetctl(arguments).ok().unwrap(), line);
    }
    for arguments in ["", "help", "--help", "-h"] {
        let help = fleetctl(arguments).ok().unwrap();
        assert!(help.contains(env!("CARGO_PKG_VERSION")) && help.contains("Exit codes"), "{help}");
    }
    assert!(fleetctl("start -help").ok().unwrap().contains("Examples:\n  fleetctl start web@1"));
    for argument in ["version", "--version", "-version"] {
        let output = finish(Command::new(env!("CARGO_BIN_EXE_fleetd")).arg(argument)).unwrap();
        assert_eq!(output.ok().unwrap(), line.replace("fleetctl", "fleetd"));
    }
}

#[test]
fn a_wrong_command_line_exits_2() {
    let wrong = ["strat web", "st web", "list-units --nonsense", "verify web", "start --sign web"];
    for arguments in wrong.into_iter().chain(["--strict-host-key-checking=maybe list-units"]) {
        assert_eq!(fleetctl(arguments).code, Some(2), "{arguments}");
    }
    assert_fails(fleetctl("list-units --fields=colour"), "choose from unit,machine");
    assert_fails(fleetctl("fd-forward /nonexistent"), "cannot connect to /nonexistent");
    assert_eq!(fleetctl("start").code, Some(0));
}

#[test]
fn completions_and_manual_pages_cover_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(
            fleetctl(&format!("completions {shell}")).ok().unwrap().contains("list-unit-files")
        );
    }
    let dir = tempfile::tempdir().unwrap();
    fleetctl(&format!("man {}", dir.path().display())).ok().unwrap();
    let page = std::fs::read_to_string(dir.path().join("fleetctl-start.1")).unwrap();
    assert!(page.contains(r"\-\-replace"), "{page}");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    for arguments in [&["completions", "bash"][..], &["--help"], &["version"]] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fleetctl"));
        let output = command.args(arguments).stdout(writer.try_clone().unwrap()).output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
    }
}

fn lint(files: &[(&str, &str)], flags: &str) -> Finished {
    let dir = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(dir.path().join(name), text).unwrap());
    let mut command = Command::new(env!("CARGO_BIN_EXE_fleetctl"));
    finish(
        command.current_dir(dir.path()).args(["lint", files[0].0]).args(flags.split_whitespace()),
    )
    .unwrap()
}

#[test]
fn lint_marks_the_line_and_suggests_a_fix() {
    let file = [("web.service", "\u{feff}[X-Fleet]\r\n# é\r\nConflict=web@*\r\n")];
    assert_fails(
        lint(&file, ""),
        "error: [X-Fleet] has no option Conflict=\n --> web.service:3:1\n  |\n\
         3 | Conflict=web@*\n  | ^^^^^^^^^^^^^^\n  |\n  = help: did you mean Conflicts=?\n",
    );
    let json: serde_json::Value = serde_json::from_str(&lint(&file, "--json").stdout).unwrap();
    assert_eq!((&json[0]["line"], &json[0]["severity"]), (&3.into(), &"error".into()));
}

#[test]
fn lint_warns_of_a_required_fleet_unit_that_may_be_elsewhere() {
    let app = "[Service]\nExecStart=/bin/true\n[Unit]\nRequires=docker.service db@%i.service\n";
    let followed = format!("{app}[X-Fleet]\nMachineOf=db@%i.service\n");
    for (app, db, warned) in [
        (app, "[Service]\nExecStart=/bin/true\n", true),
        (app, "[X-Fleet]\nMachineOf=app@%i.service\n", false),
        (app, "[X-Fleet]\nGlobal=true\n", false),
        (&followed, "[Service]\nExecStart=/bin/true\n", false),
    ] {
        let finished = lint(&[("app@.service", app), ("db@.service", db)], "");
        assert_eq!(finished.code, Some(0));
        assert_eq!(finished.stderr.contains("add MachineOf=db@1.service"), warned, "{finished:?}");
        assert_eq!(finished.stderr.is_empty(), !warned);
    }
}

#[test]
fn lint_warns_of_what_systemd_would_ignore_and_fails_for_what_it_would_refuse() {
    let ignored = lint(&[("web.service", "[Service]\nExecStart=/bin/true\nRestart=alwyas\n")], "");
    assert_eq!(ignored.code, Some(0));
    assert!(ignored.stderr.contains("did you mean always?"), "{ignored:?}");

    let misspelt = ("web.service", "[Service]\nExecStrat=/bin/true\n");
    assert_fails(lint(&[misspelt], ""), "did you mean ExecStart=?");
    assert_fails(lint(&[misspelt], ""), "error: systemd would refuse this unit");
    let stack = ("app.toml", "name = 'app'\n[[group]]\nname = 'web'\nunit = 'web.service'\n");
    assert_fails(lint(&[stack, misspelt], ""), "web.service:2: systemd would ignore ExecStrat=");
}

#[test]
fn lint_takes_targets_and_slices_and_refuses_other_suffixes_by_name() {
    for file in [("app.target", "[Unit]\n"), ("app.slice", "[Slice]\nMemoryMax=1G\n")] {
        let finished = lint(&[file], "");
        assert_eq!((finished.code, finished.stderr.as_str()), (Some(0), ""));
    }
    for name in ["app.scope", "app.swap", "app.container"] {
        let file = (name, "[Unit]\nDescription=App\n");
        let stack = format!("name = 'app'\n[[group]]\nname = 'app'\nunit = '{name}'\n");
        assert_fails(lint(&[file], ""), &format!("{name} is a ."));
        assert_fails(lint(&[("app.toml", &stack), file], ""), &format!("{name} is a ."));
    }
}

#[test]
fn the_examples_are_clean() {
    let examples =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/units/examples")).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_fleetctl"));
    // The stack in the folder beside them needs its parent, so the lab checks that.
    let files = examples.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    let finished = finish(command.arg("lint").args(files)).unwrap();
    assert_eq!((finished.code, finished.stderr.as_str()), (Some(0), ""));
}
