//! Each `[X-Fleet]` option, judged by where processes run.

use crate::harness::{Cluster, SLEEP, assert_has, becomes};

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn units_go_to_the_least_loaded_machine_that_their_options_allow() {
    let c = Cluster::boot(&["metadata=az=a", "metadata=az=b", "metadata=az=b,disk=ssd"]);
    c.unit("pinned", "MachineID=22222222");
    c.unit("zone@", "MachineMetadata=az=%i");
    c.unit("db", "MachineMetadata=\"az=a\" \"az=b\" \"disk=ssd\"");
    c.unit("any@", "");
    for command in ["start pinned", "start zone@b", "start db", "start any@1", "start any@2"] {
        c.ctl(command);
    }
    assert_eq!(c.layout(), "1: any@1 | 2: any@2 pinned | 3: db zone@b");
    assert_eq!(
        c.ctl("explain db"),
        "db.service is on 33333333.../10.77.0.3: it was the least loaded machine that fit (units: 1)\n\n\
         MACHINE\t\t\tVERDICT\n\
         11111111.../10.77.0.1\truled out: MachineMetadata needs disk=ssd, but the machine has no disk\n\
         22222222.../10.77.0.2\truled out: MachineMetadata needs disk=ssd, but the machine has no disk\n\
         33333333.../10.77.0.3\trunning\n"
    );
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn three_machines_run_three_of_five_rivals() {
    let c = Cluster::boot(&["", "", ""]);
    c.unit("web@", "Conflicts=%p@*.service");
    c.ctl("start web@1 web@2 web@3");
    c.ctl("start --no-block web@4 web@5");
    c.sync();
    assert_eq!(c.layout(), "1: web@1 | 2: web@2 | 3: web@3");
    let explanation = c.ctl("explain web@5");
    assert_has(&explanation, "web@5.service is not placed");
    assert_has(&explanation, "22222222.../10.77.0.2\truled out: Conflicts with web@2.service\n");
    c.ctl("destroy web@2");
    c.await_layout("1: web@1 | 2: web@4 | 3: web@3");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_one_way_conflict_blocks_until_the_blocker_has_fully_stopped() {
    let c = Cluster::boot(&[""]);
    let lingering = "ExecStopPost=/bin/sh -c 'sleep 1; echo a stopped >>/shared/log'";
    c.file("a", &format!("{SLEEP}{lingering}\n[X-Fleet]\nConflicts=b.service c.service\n"));
    c.file("b", &format!("{SLEEP}ExecStartPre=/bin/sh -c 'echo b starts >>/shared/log'\n"));
    c.ctl("start a");
    assert_has(&c.ctl_fails("start --timeout 2 b"), "Conflicts with a.service");
    c.ctl("destroy --no-block a");
    c.await_layout("1: b");
    c.ctl("start b");
    assert_eq!(c.shared_text("log"), "a stopped\nb starts\n");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn followers_join_their_leader_wait_for_it_and_leave_with_it() {
    let c = Cluster::boot(&["", "metadata=disk=ssd"]);
    c.unit("app@", "");
    c.unit("log@", "MachineOf=app@%i.service");
    c.unit("cache@", "MachineOf=app@%i.service\nMachineMetadata=disk=ssd");
    assert_has(&c.ctl_fails("start --timeout 2 log@1"), "MachineOf=app@1.service is not loaded");
    c.ctl("start app@1 log@1");
    c.ctl("start app@2 cache@2");
    let before = c.workloads();
    assert_has(&c.ctl_fails("start --timeout 2 cache@1"), "needs disk=ssd");
    assert_eq!(c.layout(), "1: app@1 log@1 | 2: app@2 cache@2");
    assert_eq!(c.workloads(), before);
    c.ctl("destroy app@2");
    c.await_layout("1: app@1 log@1 | 2:");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_group_too_large_for_a_flat_transaction_lands_on_one_machine() {
    let c = Cluster::boot(&["", ""]);
    c.unit("leader", "");
    c.unit("member@", "MachineOf=leader.service");
    let members: Vec<_> = (0..150).map(|n| format!("member@{n}")).collect();
    c.ctl(&format!("load leader {}", members.join(" ")));
    assert_eq!(c.rows("list-units --fields=machine"), vec!["11111111.../10.77.0.1"; 151]);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_replaced_unit_moves_when_it_can() {
    let c = Cluster::boot(&["", ""]);
    c.unit("old", "");
    c.unit("stuck", "MachineID=11111111");
    c.unit("new", "MachineID=11111111\nReplaces=old.service stuck.service");
    c.ctl("start old");
    c.ctl("start stuck");
    let stuck = c.pid(1, "stuck");
    c.ctl("start new");
    c.await_layout("1: new stuck | 2: old");
    assert_eq!(c.pid(1, "stuck"), stuck);
    assert_has(&c.ctl("explain old"), "new.service replaced it on 11111111");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn globals_run_on_every_machine_that_suits_them_later_ones_too() {
    let c = Cluster::boot(&["", "metadata=role=web", "metadata=role=web"]);
    c.on(3, "systemctl stop fleet.socket fleet");
    c.unit("all", "Global=true");
    c.unit("web", "Global=true\nMachineMetadata=role=web");
    assert_has(&c.ctl("start all web"), "Triggered global unit web.service start\n");
    c.await_layout("1: all | 2: all web | 3:");
    c.on(3, "systemctl start fleet");
    c.await_layout("1: all | 2: all web | 3: all web");
    assert_eq!(c.rows("list-unit-files --fields=unit,state,target")[0], "all.service - global");

    let before = c.pid(2, "web");
    c.ctl("restart web");
    becomes(true, || c.pid(2, "web").is_some_and(|pid| Some(pid) != before));
    c.ctl("stop all");
    c.await_layout("1: | 2: web | 3: web");
    c.ctl("destroy web");
    assert_eq!(c.layout(), "1: | 2: | 3:");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn of_two_conflicting_globals_the_first_started_runs_until_it_goes() {
    let c = Cluster::boot(&["", ""]);
    c.unit("a", "Global=true");
    c.unit("z", "Global=true\nConflicts=a.service");
    for (first, second) in [("z", "a"), ("a", "z")] {
        c.ctl(&format!("submit {second}"));
        c.ctl(&format!("start {first}"));
        c.await_layout(&format!("1: {first} | 2: {first}"));
        let before = c.workloads();
        c.ctl(&format!("start {second}"));
        c.on(1, "systemctl restart fleet");
        c.sync();
        assert_eq!(c.workloads(), before);
        assert_has(
            &c.ctl(&format!("explain {second}")),
            &format!("Conflicts with {first}.service"),
        );
        assert_eq!(c.rows("list-units").len(), 2);
        c.ctl(&format!("destroy {first}"));
        c.await_layout(&format!("1: {second} | 2: {second}"));
        c.ctl(&format!("destroy {second}"));
    }
    c.ctl("start z a");
    c.sync();
    assert_eq!(c.layout(), "1: z | 2: z");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_global_gives_way_to_a_regular_unit_only_if_it_yields() {
    let c = Cluster::boot(&["", ""]);
    c.unit("server@", "Conflicts=server@*");
    c.unit("client", "Global=true\nConflicts=server@*");
    c.ctl("start server@1");
    c.ctl("start client");
    assert_has(&c.ctl_fails("start --timeout 2 server@2"), "which does not yield");
    c.await_layout("1: server@1 | 2: client");

    c.unit("client", "Global=true\nYield=true\nConflicts=server@*");
    c.ctl("start --replace client");
    c.await_layout("1: server@1 | 2: server@2");
    c.ctl("destroy server@1");
    c.await_layout("1: client | 2: server@2");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn units_leave_a_machine_whose_metadata_stops_matching() {
    let c = Cluster::boot(&["metadata=role=web", "metadata=role=web"]);
    c.unit("web", "MachineMetadata=role=web");
    c.unit("agent", "Global=true\nMachineMetadata=role=web");
    c.ctl("start web agent");
    c.await_layout("1: agent web | 2: agent");
    c.host(1).configure("metadata=role=db").unwrap();
    c.on(1, "systemctl restart fleet");
    c.await_layout("1: | 2: agent web");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn units_that_replace_each_other_both_stay() {
    let c = Cluster::boot(&["metadata=az=a", ""]);
    c.unit("a", "MachineMetadata=az=a\nReplaces=b.service");
    c.unit("b", "MachineMetadata=az=a\nReplaces=a.service");
    c.ctl("start a b");
    let before = c.workloads();
    c.ctl("metadata set 2 az=a");
    c.sync();
    assert_eq!(c.workloads(), before);
}
