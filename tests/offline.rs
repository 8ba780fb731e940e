//! What-if commands on snapshots, with no cluster and no root.
#![cfg(test)]

use std::fs;
use std::path::Path;
use std::process::Command;

use fleet_lab::{Finished, Transcript, assert_transcript, finish};
use serde_json::json;
use tempfile::TempDir;

const WEB: &str = "[Service]\nExecStart=/bin/true\n[X-Fleet]\nResources=memory=4G\n";

fn fleetctl_in(folder: &Path, arguments: &str) -> Finished {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fleetctl"));
    command.env_clear().env("FLEETCTL_ENDPOINT", "unix:///nonexistent/fleet.sock");
    finish(command.current_dir(folder).args(arguments.split(' '))).unwrap()
}

/// A temporary folder for the files that a command reads and writes.
struct Folder(TempDir);

impl Folder {
    /// Makes a folder with `web@.service` and `now.json`, a snapshot that has only the required keys.
    fn new() -> Self {
        let machine = |id, az| {
            json!({
                "id": id,
                "metadata": {"az": az},
                "resources": {"memory": "8G", "cpu": 4},
            })
        };
        let unit = |name| {
            json!({
                "name": name,
                "contents": WEB,
                "desiredState": "launched",
                "machineID": "m1",
            })
        };
        let machines =
            [machine("m1", "a"), machine("m2", "a"), machine("m3", "b"), json!({"id": "bare"})];
        let units = [unit("web@1.service"), unit("web@2.service")];
        let snapshot = json!({"machines": machines, "units": units});

        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("now.json", &snapshot.to_string());
        folder.write("web@.service", WEB);
        folder
    }

    fn write(&self, name: &str, contents: &str) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn run(&self, arguments: &str) -> Finished {
        fleetctl_in(self.0.path(), arguments)
    }

    /// A transcript of commands that each run on `now.json`, and save their result there.
    fn chained_transcript(&self) -> Transcript<'_> {
        let transcript = Transcript::new(|arguments| {
            self.run(&format!("{arguments} --snapshot now.json --save now.json"))
        });
        transcript.note("Each command also has --snapshot now.json --save now.json.");
        transcript
    }
}

#[test]
fn requests_chain_through_saved_snapshots() {
    let folder = Folder::new();
    let fleetctl = folder.chained_transcript();
    fleetctl.succeeds("drain m1");
    fleetctl.succeeds("capacity web@.service");
    fleetctl.succeeds("start web@3 web@4");
    fleetctl.fails("start web@5");
    fleetctl.succeeds("uncordon m1");
    fleetctl.succeeds("rebalance");
    fleetctl.fails("check --by az --json");
    fleetctl.fails("move web@2 web@4 --to az=a --json");
    assert_transcript!(fleetctl);
}

#[test]
fn a_malformed_snapshot_or_an_unclear_machine_is_refused_and_nothing_is_saved() {
    let folder = Folder::new();
    let good = folder.read("now.json");
    let fleetctl = folder.chained_transcript();
    fleetctl.fails("drain m");
    assert_eq!(folder.read("now.json"), good);

    for (from, to) in [
        ("}]}", "}]"),
        ("machineID", "machineId"),
        (r#""8G""#, r#""8X""#),
        ("memory=4G", "memory=-4G"),
        (r#""id":"m1""#, r#""id":"m0""#),
        (r#""id":"m2""#, r#""id":"m1""#),
        ("web@2", "web@1"),
        ("web@2", "web@"),
        ("launched", "running"),
        (r#"{"machines""#, r#"{"format":2,"machines""#),
    ] {
        let bad = good.replacen(from, to, 1);
        folder.write("now.json", &bad);
        fleetctl.note(&format!("With {to} in place of {from}"));
        fleetctl.fails("drain m");
        assert_eq!(folder.read("now.json"), bad);
    }
    assert_transcript!(fleetctl);
}

#[test]
fn the_snapshots_of_release_1_open_whole_however_they_were_saved() {
    let folder = Folder::new();
    for saved in [
        include_str!("fixtures/release-1/snapshot.json"),
        include_str!("fixtures/release-1/snapshot-with-every-key.json"),
    ] {
        let saved_on_windows = format!("\u{feff}{}", saved.replace('\n', "\r\n"));
        for text in [saved, &saved_on_windows] {
            folder.write("old.json", text);
            assert_eq!(folder.run("snapshot --snapshot old.json").ok().unwrap(), saved);
        }
    }
}

#[test]
fn the_stack_files_of_release_1_pass_lint() {
    let stacks = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/release-1/stacks");
    let fleetctl = Transcript::new(|arguments| fleetctl_in(&stacks, arguments));
    for file in ["platform.toml", "shop.toml", "logs.toml"] {
        fleetctl.succeeds(&format!("lint {file}"));
    }
    assert_transcript!(fleetctl);
}
