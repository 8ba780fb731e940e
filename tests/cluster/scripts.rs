//! What scripts and unit files written for fleet rely on, and what fleetctl adds for new ones.

use fleet_lab::finish;
use serde_json::{Value, json};

use crate::harness::{Cluster, SLEEP, assert_has, optional_folder};

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn deploy_scripts_written_for_fleet_work() {
    let c = Cluster::boot(&[""]);
    c.share("web.service", format!("\u{feff}# é\r\n{}", SLEEP.replace('\n', "\r\n"))).unwrap();
    let script = "set -e; cd /shared
        export FLEETCTL_ENDPOINT=file:///var/run/fleet.sock FLEETCTL_TUNNEL= FLEETCTL_DRIVER=API
        fleetctl -strict-host-key-checking=false -no-block=true load web
        fleetctl start web -block-attempts 10 >/dev/null
        fleetctl list-units -no-legend -fields=unit,sub | cut -f2
        fleetctl -fields unit -no-legend list-unit-f
        fleetctl list-m --l --no-legend | cut -f1
        [ \"$(fleetctl c web | sha1sum)\" = \"$(sha1sum <web.service)\" ]
        echo Nice=1 >>web.service
        fleetctl submit web 2>&1 | grep -o differs
        fleetctl destroy nothing 2>&1
        fleetctl destroy README~ web 2>/dev/null
        fleetctl list-units | true";
    assert_eq!(
        c.on(1, script),
        format!(
            "Unit web.service inactive\nTriggered unit web.service load\nrunning\nweb.service\n{}\n\
             differs\nUnits not found in registry\nDestroyed web.service\n",
            c.host(1).machine_id
        )
    );
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn every_reading_command_prints_json() {
    let c = Cluster::boot(&["metadata=az=a\nresources=memory=1G,cpu=2"]);
    c.file("web", "[Service]\nExecStart=/bin/sleep 100\n");
    c.ctl("start web");
    let read =
        |command| serde_json::from_str::<Value>(&c.ctl(&format!("{command} --json"))).unwrap();
    let (id, hash) = (&c.host(1).machine_id, "1c6fb6f3684bafb0c173d8b8b957ceff031180c1");
    let machine = json!({"id": id, "ip": "10.77.0.1"});
    let unit = json!({
        "name": "web.service", "hash": hash, "desiredState": "launched", "currentState": "launched",
        "machine": machine, "global": false, "description": null, "stack": null, "ignored": false,
    });
    let states = json!([{
        "name": "web.service", "machine": machine, "hash": hash,
        "load": "loaded", "active": "active", "sub": "running", "detail": null, "ready": true,
    }]);
    let machines = json!([{
        "id": id, "ip": "10.77.0.1", "hostname": "host1", "metadata": {"az": "a"},
        "state": "open", "resources": {"cpu": "2", "memory": "1G"}, "reserved": {},
    }]);
    assert_eq!(read("list-machines"), machines);
    assert_eq!(read("list-unit-files"), json!([unit]));
    assert_eq!([&read("list-units"), &read("status web")], [&states; 2]);
    assert_eq!(read("cat web")["contents"], c.ctl("cat web"));
    assert_eq!(
        read("explain web")["machines"],
        json!([{"machine": machine, "obstacle": null, "report": "running"}])
    );
    assert_eq!(read("metadata get 1"), json!({"az": "a"}));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn colour_and_progress_are_for_a_terminal_alone() {
    let c = Cluster::boot(&[""]);
    c.file("web@", &format!("{SLEEP}ExecStartPre=/bin/sleep 0.5\n"));
    let at_terminal = |command| {
        c.on(1, &format!("cd /shared; TERM=xterm script -qec 'fleetctl {command}' /dev/null"))
    };
    assert_has(&at_terminal("start web@1"), "1 to go");
    assert_has(&at_terminal("list-units"), "\x1b[32mactive");
    let piped =
        c.on(1, "cd /shared; export TERM=xterm; (fleetctl start web@2; fleetctl list-units) 2>&1");
    assert!(!piped.contains(['\x1b', '\r']), "{piped:?}");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn metadata_overrides_the_configuration_and_outlasts_the_daemon() {
    let c = Cluster::boot(&["metadata=az=a,role=web", ""]);
    c.unit("web", "MachineMetadata=role=web");
    c.ctl("start web");
    c.on(2, "systemctl stop fleet");
    assert_has(&c.ctl_fails("metadata set 2222 role=web"), "no live machine");
    c.ctl(&format!("metadata set {} role=web rack=7", c.host(2).machine_id));
    c.on(2, "systemctl start fleet");
    assert_eq!(c.ctl("metadata get 2222"), "rack=7\nrole=web\n");

    assert_has(&c.ctl_fails("metadata set 1 az=b bad/key=1"), "not a valid metadata key");
    assert_has(&c.ctl_fails("metadata set 1 role=web,az=b"), "put blanks between them");
    c.ctl("metadata unset 1 role");
    c.await_layout("1: | 2: web");
    assert_eq!(c.ctl("metadata get 1 az"), "a\n");
    assert_has(&c.ctl_fails("metadata get 1 role"), "has no role");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn requiring_a_stored_unit_without_following_it_draws_a_warning() {
    let c = Cluster::boot(&[""]);
    c.file("elsewhere/db", SLEEP);
    c.file("app", &format!("[Unit]\nRequires=db.service\n{SLEEP}"));
    c.ctl("submit elsewhere/db");
    assert_has(&c.try_ctl("submit app").stderr, "add MachineOf=db.service");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn real_unit_files_are_stored_with_fleets_hash() {
    let Some(folder) = optional_folder("FLEET_UNITS", "unit files and their EXPECTED.tsv") else {
        return;
    };
    let c = Cluster::boot(&[""]);
    let expected = std::fs::read_to_string(folder.join("EXPECTED.tsv")).unwrap();
    let mut accepted = 0;
    for row in expected.lines().skip(1) {
        let [file, verdict, hash, global] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let (path, name) = (folder.join(file), file.rsplit('/').next().unwrap());
        let submitted = finish(c.host(1).fleetctl().unwrap().arg("submit").arg(&path)).unwrap();
        let text = std::fs::read_to_string(path).unwrap();
        if verdict == "accepts" {
            submitted.ok().unwrap();
            assert_eq!(
                c.rows("list-unit-files --full --fields=hash,global"),
                [format!("{hash} {global}")]
            );
            assert_eq!(c.ctl(&format!("cat {name}")), text);
            accepted += 1;
        } else if text.contains("Global=true") {
            assert_has(&submitted.stderr, "Global cannot be used with MachineOf");
            assert_eq!(submitted.code, Some(1));
        } else {
            submitted.ok().unwrap();
        }
        c.ctl(&format!("destroy --no-block {name}"));
    }
    assert_eq!(accepted, expected.matches("\taccepts\t").count());
    assert!(accepted > 0);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn units_are_listed_by_name() {
    let c = Cluster::boot(&[""]);
    c.file("u@", SLEEP);
    c.ctl("submit u@b u@10 u@a u@9");
    let names = c.rows("list-unit-files --fields=unit").join(" ").replace(".service", "");
    assert_eq!(names, "u@10 u@9 u@a u@b");
}
