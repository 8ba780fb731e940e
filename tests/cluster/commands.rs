//! Each command, from a file to a process and back.

use fleet_lab::{Transcript, assert_transcript};

use crate::harness::{Cluster, SLEEP, assert_has, becomes, signal};

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_unit_goes_through_every_state() {
    let c = Cluster::boot(&["metadata=role=web,az=a"]);
    let text = "# A nap.\n[Service]\nExecStart = /bin/sleep 100";
    c.file("web", text);
    let on_disk = || c.on(1, "ls /run/fleet/units");
    let fleetctl = c.transcript();
    fleetctl.succeeds("list-machines");

    fleetctl.succeeds("submit web.service");
    assert_eq!(fleetctl.succeeds("cat web").stdout, text);
    fleetctl.succeeds("list-unit-files");
    fleetctl.succeeds("list-units");

    fleetctl.succeeds("load web");
    fleetctl.succeeds("list-units");
    assert_eq!(c.layout(), "1:");
    assert_eq!(on_disk(), "web.service\n");

    fleetctl.succeeds("start web");
    fleetctl.succeeds("list-units");
    fleetctl.succeeds("list-unit-files");
    let first = c.pid(1, "web").unwrap();
    fleetctl.succeeds("start web");
    assert_eq!(c.pid(1, "web"), Some(first));

    fleetctl.succeeds("restart web");
    assert_ne!(c.pid(1, "web").unwrap(), first);

    fleetctl.succeeds("stop web");
    assert_eq!(c.layout(), "1:");

    for command in ["unload web", "destroy web"] {
        fleetctl.succeeds("start web");
        fleetctl.succeeds(command);
        assert_eq!(c.layout(), "1:");
        assert_eq!(on_disk(), "");
    }
    fleetctl.succeeds("list-unit-files");
    fleetctl.succeeds("list-units");
    assert_eq!(c.host(1).reloads().unwrap(), 0);
    assert_transcript!(fleetctl);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn instances_come_from_a_local_or_a_stored_template() {
    let c = Cluster::boot(&[""]);
    let template = "[Service]\nExecStart=/bin/sh -c 'echo %i >>/shared/ran; exec sleep 99'\n";
    c.file("dir/web@", template);
    let fleetctl = c.transcript();
    fleetctl.succeeds("start dir/web@a");
    fleetctl.fails("start web@b");
    fleetctl.succeeds("submit dir/web@.service");
    fleetctl.succeeds("start web@b");
    assert_eq!(c.layout(), "1: web@a web@b");
    assert_eq!(c.shared_text("ran"), "a\nb\n");
    fleetctl.fails("start web@");

    fleetctl.succeeds("destroy web@");
    assert_eq!(c.layout(), "1: web@a web@b");
    assert_eq!(c.ctl("cat web@b"), template);
    assert_transcript!(fleetctl);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_unit_is_replaced_only_on_request_and_restarted_only_for_a_new_hash() {
    let c = Cluster::boot(&[""]);
    c.file("web", SLEEP);
    c.ctl("start web");
    let first = c.pid(1, "web");
    let fleetctl = c.transcript();

    fleetctl.note("The file has a new comment.");
    c.file("web", &format!("# A comment.\n{SLEEP}"));
    fleetctl.succeeds("start --replace web");

    fleetctl.note("The file has a new command.");
    c.file("web", "[Service]\nExecStart=/bin/sleep 999\n");
    fleetctl.succeeds("submit web");
    fleetctl.succeeds("start web");
    fleetctl.succeeds("submit --replace web");
    assert_eq!(c.pid(1, "web"), first);

    fleetctl.succeeds("start --replace web");
    let command_line = std::fs::read(format!("/proc/{}/cmdline", c.pid(1, "web").unwrap()));
    assert_eq!(command_line.unwrap(), b"/bin/sleep\x00999\x00");
    assert_transcript!(fleetctl);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn commands_that_pass_while_an_agent_is_frozen_still_take_effect() {
    let c = Cluster::boot(&["disable_engine=true\nagent_ttl=60", ""]);
    c.unit("web", "MachineID=11111111");
    c.ctl("start web");
    let first = c.pid(1, "web");
    let agent = c.pid(1, "fleet").unwrap();

    signal(agent, "STOP");
    let fleetctl = Transcript::new(|arguments| c.try_via(2, arguments));
    fleetctl.succeeds("destroy --no-block web");
    fleetctl.succeeds("start --no-block web");
    fleetctl.fails("start --timeout 1 web");
    signal(agent, "CONT");
    becomes(true, || c.pid(1, "web").is_some_and(|pid| Some(pid) != first));
    assert_transcript!(fleetctl);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn clients_that_race_each_get_their_units_stored_and_run() {
    let c = Cluster::boot(&["", ""]);
    c.file("own@", SLEEP);
    c.file("same", SLEEP);
    c.unit("global@", "Global=true\nConflicts=global@*");
    let clients: Vec<_> =
        (1..=6).map(|n| c.spawn_ctl(&format!("start same own@{n} global@{n}"))).collect();
    for client in clients {
        let output = client.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    c.sync();
    let count =
        |prefix| c.workloads().iter().filter(|(_, name, _)| name.starts_with(prefix)).count();
    assert_eq!([count("own@"), count("same"), count("global@")], [6, 1, 2]);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_command_with_more_units_than_a_transaction_holds_is_stored_and_listed_whole() {
    let c = Cluster::boot(&[""]);
    c.unit("many@", "MachineMetadata=az=none");
    let names: Vec<_> = (0..1200).map(|n| format!("many@{n}")).collect();
    c.ctl(&format!("load --no-block --request-timeout 60 {}", names.join(" ")));
    becomes(1200, || c.keys("placement/").len());
    assert_eq!(c.rows("list-unit-files").len(), 1200);
    assert_eq!(c.keys("text/").len(), 1);
    c.ctl(&format!("destroy --request-timeout 60 {}", names.join(" ")));
    assert_eq!(c.keys("placement/").len() + c.keys("unit/").len(), 0);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn submit_and_load_replace_units_that_are_no_further_along() {
    let c = Cluster::boot(&[""]);
    for (verb, seconds) in [("submit", 1), ("submit", 2), ("load", 3), ("load", 4)] {
        let text = format!("[Service]\nExecStart=/bin/sleep {seconds}\n");
        c.file("web", &text);
        c.ctl(&format!("{verb} --replace web"));
        assert_eq!(c.ctl("cat web"), text);
    }
    assert_has(&c.on(1, "systemctl cat web"), "sleep 4");
}
