//! What-if commands on snapshots, with no cluster and no root.
#![cfg(test)]

use std::fs;
use std::process::Command;

use fleet_lab::{Finished, finish};
use serde_json::{Value, json};
use tempfile::TempDir;

const WEB: &str = "[Service]\nExecStart=/bin/true\n[X-Fleet]\nResources=memory=4G\n";

struct Folder(TempDir);

impl Folder {
    /// With the least that a snapshot written by hand needs, as `now.json`.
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
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write(
            "now.json",
            &json!({"machines": machines, "units": [unit("web@1.service"), unit("web@2.service")]})
                .to_string(),
        );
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
        let mut command = Command::new(env!("CARGO_BIN_EXE_fleetctl"));
        command.env_clear().env("FLEETCTL_ENDPOINT", "unix:///nonexistent/fleet.sock");
        finish(command.current_dir(self.0.path()).args(arguments.split(' '))).unwrap()
    }

    /// Runs on `now.json`, and saves the result there.
    fn chain(&self, arguments: &str) -> Finished {
        self.run(&format!("{arguments} --snapshot now.json --save now.json"))
    }
}

#[test]
fn requests_chain_through_saved_snapshots() {
    let folder = Folder::new();
    let told = |arguments| folder.chain(arguments).ok().unwrap();
    assert_eq!(
        told("drain m1"),
        "Would move web@1.service from m1 to m2\nWould move web@2.service from m1 to m3\n"
    );
    assert!(
        told("capacity web@.service")
            .starts_with("2 more of web@.service fit; memory runs out first\n")
    );
    assert_eq!(
        told("start web@3 web@4"),
        "Would put web@3.service on m2\nWould put web@4.service on m3\n"
    );
    let full = folder.chain("start web@5");
    assert!(
        full.code == Some(1) && full.stderr.contains("on m1: the machine is cordoned"),
        "{full:?}"
    );
    assert_eq!(told("uncordon m1"), "Would uncordon m1\nWould put web@5.service on m1\n");
    assert_eq!(told("rebalance"), "Nothing to move\n");

    let check: Value = serde_json::from_str(&folder.chain("check --by az --json").stdout).unwrap();
    assert_eq!(
        (&check["ok"], &check["losses"][1]["stranded"][0]["unit"]),
        (&json!(false), &json!("web@4.service"))
    );
    let moved = folder.chain("move web@2 web@4 --to az=a --json");
    let plan: Value = serde_json::from_str(&moved.stdout).unwrap();
    assert_eq!(
        plan["moved"],
        json!([{"unit": "web@2.service", "from": "m3", "to": "m1", "reason": null}])
    );
    assert_eq!((moved.code, &plan["failed"][0]["unit"]), (Some(1), &json!("web@4.service")));
}

#[test]
fn a_malformed_snapshot_or_an_unclear_machine_is_refused_and_nothing_is_saved() {
    let folder = Folder::new();
    let good = folder.read("now.json");
    for (from, to, cause) in [
        ("}]}", "}]", "EOF while parsing"),
        ("machineID", "machineId", "unknown field `machineId`"),
        ("\"8G\"", "\"8X\"", "machine m1: `memory=8X` cannot be used"),
        ("memory=4G", "memory=-4G", "unit web@1.service: `memory=-4G` cannot be used"),
        ("\"id\":\"m1\"", "\"id\":\"m0\"", "its machine m1 is not among the machines"),
        ("\"id\":\"m2\"", "\"id\":\"m1\"", "machine m1 is listed twice"),
        ("web@2", "web@1", "it is listed twice"),
        ("web@2", "web@", "a template can only be inactive"),
        ("launched", "running", "unknown variant `running`"),
        ("{\"machines\"", "{\"format\":2,\"machines\"", "knows only up to 1"),
        ("", "", "\"m\" could mean 3 machines"),
    ] {
        let bad = good.replacen(from, to, 1);
        folder.write("now.json", &bad);
        let finished = folder.chain("drain m");
        assert!(finished.code == Some(1) && finished.stderr.contains(cause), "{finished:?}");
        assert_eq!(folder.read("now.json"), bad);
    }
}

#[test]
fn a_snapshot_of_format_1_opens_whole() {
    let (folder, sample) = (Folder::new(), include_str!("samples/snapshot-1.json"));
    folder.write("old.json", &format!("\u{feff}{}", sample.replace('\n', "\r\n")));
    assert_eq!(folder.run("snapshot --snapshot old.json").ok().unwrap(), sample);
}
