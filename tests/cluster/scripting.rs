//! What scripts and unit files written for fleet rely on, and what fleetctl adds for new ones.

use fleet_lab::{assert_transcript, finish};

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

    let fleetctl = c.transcript();
    for command in [
        "list-machines",
        "list-unit-files",
        "list-units",
        "status web",
        "cat web",
        "explain web",
        "metadata get 1",
    ] {
        fleetctl.succeeds(&format!("{command} --json"));
    }
    assert_transcript!(fleetctl);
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
    let fleetctl = c.transcript();
    fleetctl.fails("metadata set 2222 role=web");
    fleetctl.succeeds(&format!("metadata set {} role=web rack=7", c.host(2).machine_id));
    c.on(2, "systemctl start fleet");
    fleetctl.succeeds("metadata get 2222");

    fleetctl.fails("metadata set 1 az=b bad/key=1");
    fleetctl.fails("metadata set 1 role=web,az=b");
    fleetctl.succeeds("metadata unset 1 role");
    c.await_layout("1: | 2: web");
    fleetctl.succeeds("metadata get 1 az");
    fleetctl.fails("metadata get 1 role");
    assert_transcript!(fleetctl);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn requiring_a_stored_unit_without_following_it_draws_a_warning() {
    let c = Cluster::boot(&[""]);
    c.file("elsewhere/db", SLEEP);
    c.file("app", &format!("[Unit]\nRequires=db.service\n{SLEEP}"));
    let fleetctl = c.transcript();
    fleetctl.succeeds("submit elsewhere/db");
    fleetctl.succeeds("submit app");
    assert_transcript!(fleetctl);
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
        let path = folder.join(file);
        let name = file.rsplit('/').next().unwrap();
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
