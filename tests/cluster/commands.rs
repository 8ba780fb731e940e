//! Each command, from a file to a process and back.

use crate::harness::{Cluster, SLEEP, assert_has, becomes, signal};

const HOST1: &str = "11111111.../10.77.0.1";

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_unit_goes_through_every_state() {
    let c = Cluster::boot(&["metadata=role=web,az=a"]);
    assert_eq!(
        c.ctl("list-machines"),
        "MACHINE\t\tIP\t\tMETADATA\n11111111...\t10.77.0.1\taz=a,role=web\n"
    );
    let text = "# A nap.\n[Service]\nExecStart = /bin/sleep 100";
    c.file("web", text);
    let on_disk = || c.on(1, "ls /run/fleet/units");

    assert_eq!(c.ctl("submit web.service"), "Unit web.service inactive\n");
    assert_eq!(c.ctl("cat web"), text);
    assert_eq!(c.rows("list-unit-files"), ["web.service 1c6fb6f inactive inactive -"]);
    assert_eq!(c.ctl("list-units"), "UNIT\tMACHINE\tACTIVE\tSUB\n");

    assert_eq!(c.ctl("load web"), format!("Unit web.service loaded on {HOST1}\n"));
    assert_eq!(c.rows("list-units"), [format!("web.service {HOST1} inactive dead")]);
    assert_eq!((c.layout().as_str(), on_disk().as_str()), ("1:", "web.service\n"));

    let launched = format!("Unit web.service launched on {HOST1}\n");
    assert_eq!(c.ctl("start web"), launched);
    assert_eq!(c.rows("list-units"), [format!("web.service {HOST1} active running")]);
    assert_eq!(
        c.rows("list-unit-files"),
        [format!("web.service 1c6fb6f launched launched {HOST1}")]
    );
    let first = c.pid(1, "web").unwrap();
    assert_eq!(c.ctl("start web"), "");
    assert_eq!(c.pid(1, "web"), Some(first));

    assert_eq!(c.ctl("restart web"), launched);
    assert_ne!(c.pid(1, "web").unwrap(), first);

    let stopped = c.try_ctl("stop web");
    assert_eq!(stopped.stdout, format!("Unit web.service loaded on {HOST1}\n"));
    assert_eq!(stopped.stderr, "Successfully stopped units [web.service].\n");
    assert_eq!(c.layout(), "1:");

    assert_eq!(c.ctl("start web"), launched);
    assert_eq!(c.ctl("unload web"), "Unit web.service inactive\n");
    assert_eq!((c.layout().as_str(), on_disk().as_str()), ("1:", ""));

    assert_eq!(c.ctl("start web"), launched);
    assert_eq!(c.ctl("destroy web"), "Destroyed web.service\n");
    assert_eq!((c.layout().as_str(), on_disk().as_str()), ("1:", ""));
    assert_eq!(c.rows("list-unit-files").len() + c.rows("list-units").len(), 0);
    assert_eq!(c.host(1).reloads().unwrap(), 0);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn instances_come_from_a_local_or_a_stored_template() {
    let c = Cluster::boot(&[""]);
    let template = "[Service]\nExecStart=/bin/sh -c 'echo %i >>/shared/ran; exec sleep 99'\n";
    c.file("dir/web@", template);
    c.ctl("start dir/web@a");
    assert_has(&c.ctl_fails("start web@b"), "nor is its template web@.service");
    c.ctl("submit dir/web@.service");
    c.ctl("start web@b");
    assert_eq!((c.layout().as_str(), c.shared_text("ran").as_str()), ("1: web@a web@b", "a\nb\n"));
    assert_has(&c.ctl_fails("start web@"), "is a template");

    c.ctl("destroy web@");
    assert_eq!((c.layout().as_str(), c.ctl("cat web@b").as_str()), ("1: web@a web@b", template));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_unit_is_replaced_only_on_request_and_restarted_only_for_a_new_hash() {
    let c = Cluster::boot(&[""]);
    c.file("web", SLEEP);
    c.ctl("start web");
    let first = c.pid(1, "web");
    c.file("web", &format!("# A comment.\n{SLEEP}"));
    assert_has(&c.ctl("start --replace web"), "Found same Unit(web.service)");

    c.file("web", "[Service]\nExecStart=/bin/sleep 999\n");
    for command in ["submit web", "start web", "submit --replace web"] {
        assert_has(&c.try_ctl(command).stderr, "differs");
    }
    assert_eq!(c.pid(1, "web"), first);
    c.ctl("start --replace web");
    let command_line = std::fs::read(format!("/proc/{}/cmdline", c.pid(1, "web").unwrap()));
    assert_eq!(command_line.unwrap(), b"/bin/sleep\x00999\x00");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn commands_that_pass_while_an_agent_is_frozen_still_take_effect() {
    let c = Cluster::boot(&["disable_engine=true\nagent_ttl=60", ""]);
    c.unit("web", "MachineID=11111111");
    c.ctl("start web");
    let (first, agent) = (c.pid(1, "web"), c.pid(1, "fleet").unwrap());
    signal(agent, "STOP");
    for command in ["destroy --no-block web", "start --no-block web"] {
        c.try_via(2, command).ok().unwrap();
    }
    assert_has(&c.try_via(2, "start --timeout 1 web").stderr, "machine 11111111 has not answered");
    signal(agent, "CONT");
    becomes(true, || c.pid(1, "web").is_some_and(|pid| Some(pid) != first));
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
    assert_eq!((c.rows("list-unit-files").len(), c.keys("text/").len()), (1200, 1));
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
