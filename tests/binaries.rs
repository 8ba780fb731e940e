//! What the two programs do with no cluster, and no root.
#![cfg(test)]

use std::fs;
use std::path::Path;
use std::process::Command;

use fleet_lab::{Finished, TRANSCRIPT_FILTERS, Transcript, assert_transcript, finish};
use tempfile::TempDir;

const FLEETCTL: &str = env!("CARGO_BIN_EXE_fleetctl");
const FLEETD: &str = env!("CARGO_BIN_EXE_fleetd");

fn fleetctl_in(folder: &Path, arguments: &str) -> Finished {
    let mut command = Command::new(FLEETCTL);
    command.env_clear().env("FLEETCTL_ENDPOINT", "unix:///nonexistent/fleet.sock");
    finish(command.current_dir(folder).args(arguments.split_whitespace())).unwrap()
}

fn fleetctl(arguments: &str) -> Finished {
    fleetctl_in(Path::new(env!("CARGO_MANIFEST_DIR")), arguments)
}

fn fleetd(arguments: &str) -> Finished {
    finish(Command::new(FLEETD).env_clear().args(arguments.split_whitespace())).unwrap()
}

/// A temporary folder for the files that a command reads.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    /// A transcript of fleetctl in this folder.
    fn transcript(&self) -> Transcript<'_> {
        Transcript::new(|arguments| fleetctl_in(self.0.path(), arguments))
    }
}

/// The commands that a help text lists, apart from `help` itself.
fn commands_in(help: &str) -> Vec<&str> {
    let section = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    section
        .take_while(|line| !line.is_empty())
        // A description that is too long goes on in a line that is indented further.
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| *name != "help")
        .collect()
}

/// Records the help of a command, which starts with the program's name, and of all under it.
fn record_help(transcript: &Transcript, program: fn(&str) -> Finished, command: &str) {
    let command_line = format!("{command} --help");
    let (_, arguments) = command_line.split_once(' ').unwrap();
    let help = program(arguments);
    transcript.record(0, &command_line, &help);
    for subcommand in commands_in(&help.stdout) {
        record_help(transcript, program, &format!("{command} {subcommand}"));
    }
}

#[test]
fn fleetctl_has_help_for_every_command() {
    let transcript = Transcript::new(fleetctl);
    record_help(&transcript, fleetctl, "fleetctl");

    // Every command repeats the flags for connecting, which the snapshot shows only once.
    let text = transcript.text();
    let connection = text.split("\n\n").find(|part| part.starts_with("Connection:")).unwrap();
    let (first, rest) = text.split_once(connection).unwrap();
    let rest = rest.replace(connection, "Connection: [AS ABOVE]");
    let shortened = format!("{first}{connection}{rest}");
    insta::with_settings!({filters => TRANSCRIPT_FILTERS, omit_expression => true}, {
        insta::assert_snapshot!(shortened);
    });
}

#[test]
fn fleetd_has_help_for_every_command() {
    let transcript = Transcript::new(fleetctl);
    record_help(&transcript, fleetd, "fleetd");
    assert_transcript!(transcript);
}

#[test]
fn help_is_given_however_it_is_asked_for() {
    for arguments in ["", "help", "--help", "-h"] {
        let help = fleetctl(arguments).ok().unwrap();
        assert!(help.contains(env!("CARGO_PKG_VERSION")), "{help}");
        assert!(help.contains("Exit codes"), "{help}");
    }
    assert_eq!(fleetctl("start -help").ok().unwrap(), fleetctl("start --help").ok().unwrap());
}

#[test]
fn the_version_is_given_however_it_is_asked_for() {
    let version = env!("CARGO_PKG_VERSION");
    for arguments in ["version", "--version", "-version", "-v"] {
        assert_eq!(fleetctl(arguments).ok().unwrap(), format!("fleetctl version {version}\n"));
    }
    for arguments in ["version", "--version", "-version"] {
        assert_eq!(fleetd(arguments).ok().unwrap(), format!("fleetd version {version}\n"));
    }
}

#[test]
fn an_unreachable_socket_is_named_with_the_fix() {
    let fleetctl = Transcript::new(fleetctl);
    fleetctl.fails("list-units");
    fleetctl.fails("--endpoint /run/fleet.sock list-units");
    assert_transcript!(fleetctl);
}

#[test]
fn a_socket_that_never_answers_is_given_up_on() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("silent");
    let _listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
    let endpoint = format!("--endpoint unix://{}", path.display());

    let fleetctl = Transcript::new(fleetctl);
    fleetctl.fails(&format!("{endpoint} list-units --request-timeout 0.2"));
    fleetctl.fails(&format!("{endpoint} stop web --timeout 0.2"));
    // The message gives the time that was left, which is a little less than the flag's.
    assert_transcript!(fleetctl, r"within \d+(\.\d+)?ms" => "within [DURATION]");
}

#[test]
fn fleetd_refuses_a_bad_or_missing_configuration() {
    let folder = Folder::new();
    let run_fleetd = || {
        let mut command = Command::new(FLEETD);
        command.env_clear().current_dir(folder.0.path()).args(["--config", "fleet.conf"]);
        finish(&mut command).unwrap()
    };

    let transcript = folder.transcript();
    transcript.record(1, "fleetd --config fleet.conf", &run_fleetd());
    folder.write("fleet.conf", "# Times.\nagent_ttl=soon\n");
    transcript.record(1, "fleetd --config fleet.conf", &run_fleetd());
    assert_transcript!(transcript);
}

#[test]
fn a_wrong_command_line_exits_2() {
    let fleetctl = Transcript::new(fleetctl);
    fleetctl.exits(2, "strat web");
    fleetctl.exits(2, "st web");
    fleetctl.exits(2, "list-units --nonsense");
    fleetctl.exits(2, "--strict-host-key-checking=maybe list-units");
    fleetctl.fails("list-units --fields=colour");
    fleetctl.fails("fd-forward /nonexistent");
    fleetctl.succeeds("start");
    assert_transcript!(fleetctl);
}

#[test]
fn completions_and_manual_pages_cover_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        let script = fleetctl(&format!("completions {shell}")).ok().unwrap();
        assert!(script.contains("list-unit-files"), "{script}");
    }
    let folder = tempfile::tempdir().unwrap();
    fleetctl(&format!("man {}", folder.path().display())).ok().unwrap();
    let page = fs::read_to_string(folder.path().join("fleetctl-start.1")).unwrap();
    assert!(page.contains(r"\-\-replace"), "{page}");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    for arguments in ["completions bash", "--help", "version"] {
        let mut command = Command::new(FLEETCTL);
        command.args(arguments.split(' ')).stdout(writer.try_clone().unwrap());
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(0));
        assert_eq!(output.stderr, b"");
    }
}

#[test]
fn lint_marks_the_line_and_suggests_a_fix() {
    let folder = Folder::new();
    folder.write("web.service", "\u{feff}[X-Fleet]\r\n# é\r\nConflict=web@*\r\n");

    let fleetctl = folder.transcript();
    fleetctl.fails("lint web.service");
    fleetctl.fails("lint web.service --json");
    assert_transcript!(fleetctl);
}

#[test]
fn lint_warns_of_a_required_fleet_unit_that_may_be_elsewhere() {
    let app = "[Service]\nExecStart=/bin/true\n[Unit]\nRequires=docker.service db@%i.service\n";
    let follower = format!("{app}[X-Fleet]\nMachineOf=db@%i.service\n");
    let db = "[Service]\nExecStart=/bin/true\n";

    let folder = Folder::new();
    let fleetctl = folder.transcript();
    for (case, app, db) in [
        ("Nothing keeps the two together.", app, db),
        ("db follows app.", app, "[X-Fleet]\nMachineOf=app@%i.service\n"),
        ("db is global.", app, "[X-Fleet]\nGlobal=true\n"),
        ("app follows db.", &follower, db),
    ] {
        folder.write("app@.service", app);
        folder.write("db@.service", db);
        fleetctl.note(case);
        fleetctl.succeeds("lint app@.service");
    }
    assert_transcript!(fleetctl);
}

#[test]
fn lint_warns_of_what_systemd_would_ignore_and_fails_for_what_it_would_refuse() {
    let folder = Folder::new();
    folder.write("ignored.service", "[Service]\nExecStart=/bin/true\nRestart=alwyas\n");
    folder.write("web.service", "[Service]\nExecStrat=/bin/true\n");
    folder.write("app.toml", "name = 'app'\n[[group]]\nname = 'web'\nunit = 'web.service'\n");

    let fleetctl = folder.transcript();
    fleetctl.succeeds("lint ignored.service");
    fleetctl.fails("lint web.service");
    fleetctl.fails("lint app.toml");
    assert_transcript!(fleetctl);
}

#[test]
fn lint_takes_targets_and_slices_and_refuses_other_suffixes_by_name() {
    let folder = Folder::new();
    folder.write("app.target", "[Unit]\n");
    folder.write("app.slice", "[Slice]\nMemoryMax=1G\n");

    let fleetctl = folder.transcript();
    fleetctl.succeeds("lint app.target");
    fleetctl.succeeds("lint app.slice");
    for name in ["app.scope", "app.swap", "app.kube"] {
        let stack = format!("name = 'app'\n[[group]]\nname = 'app'\nunit = '{name}'\n");
        folder.write(name, "[Unit]\nDescription=App\n");
        folder.write("app.toml", &stack);
        fleetctl.fails(&format!("lint {name}"));
        fleetctl.fails("lint app.toml");
    }
    assert_transcript!(fleetctl);
}

#[test]
fn the_examples_are_clean() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("units/examples");
    let paths = fs::read_dir(&examples).unwrap().map(|entry| entry.unwrap().path());
    // The example in `stack` needs its parent, so the lab checks that.
    let stacks =
        ["shop/shop.toml", "haproxy/hello.toml", "quorum/quorum.toml"].map(|it| examples.join(it));
    let files = paths.filter(|path| path.is_file()).chain(stacks);
    let finished = finish(Command::new(FLEETCTL).arg("lint").args(files)).unwrap();
    assert_eq!(finished.code, Some(0));
    assert_eq!(finished.stderr, "");
}
