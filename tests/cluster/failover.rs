//! Units fail over when machines are lost, and stay put when machines come back.

use crate::harness::{Cluster, SLEEP, becomes};

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn only_a_dead_machines_units_move_and_they_stay_moved() {
    let c = Cluster::boot(&["disable_engine=true", "", ""]);
    c.file("web@", SLEEP);
    c.ctl("start web@1 web@2 web@3");
    let others = c.workloads().split_off(1);
    c.host(1).power_off().unwrap();
    c.await_layout("1: | 2: web@1 web@2 | 3: web@3");
    assert!(others.iter().all(|workload| c.workloads().contains(workload)));
    assert_eq!(c.rows("list-machines --fields=machine"), ["22222222...", "33333333..."]);

    let before = c.workloads();
    c.host(1).power_on().unwrap();
    c.host(1).await_registration().unwrap();
    c.sync();
    assert_eq!(c.workloads(), before);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn groups_start_whole_after_every_failover_the_leaders_included() {
    let c = Cluster::boot(&["", "", ""]);
    let first = c.leader();
    c.unit("ballast@", "MachineID=%i");
    for other in c.hosts.iter().filter(|host| host.name != c.host(first).name) {
        c.ctl(&format!("load ballast@{}", other.machine_id));
    }
    // Each of these sorts before the unit that it cannot start without.
    c.file("app", &format!("[Unit]\nRequires=sidekick.service\nAfter=sidekick.service\n{SLEEP}"));
    c.unit("sidekick", "MachineOf=app.service");
    let follow = "[X-Fleet]\nMachineOf=app.service\n";
    c.file(
        "tick.timer",
        &format!("[Timer]\nOnActiveSec=0\nAccuracySec=1ms\nUnit=work.service\n{follow}"),
    );
    c.file(
        "work",
        &format!(
            "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo %H >>/shared/ticks'\n{follow}"
        ),
    );
    c.ctl("load app sidekick tick.timer work");
    c.ctl("start app sidekick tick.timer");
    assert_eq!(c.hosts_of("app"), [first]);

    let mut ticks = String::new();
    for round in 1..=3 {
        becomes(1, || c.hosts_of("app").len());
        let host = c.hosts_of("app")[0];
        assert_eq!(c.hosts_of("sidekick"), [host]);
        ticks += &format!("host{host}\n");
        becomes(ticks.as_str(), || c.shared_text("ticks"));
        if round < 3 {
            c.host(host).power_off().unwrap();
        }
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_unit_with_no_other_place_runs_again_when_its_machine_has_rebooted() {
    let c = Cluster::boot(&["", ""]);
    c.unit("db", "MachineID=22222222");
    c.ctl("start db");
    c.host(2).power_off().unwrap();
    becomes(["db.service launched inactive -"], || {
        c.rows("list-unit-files --fields=unit,dstate,state,target")
    });
    assert_eq!(c.rows("list-units").len(), 0);
    c.host(2).power_on().unwrap();
    c.await_layout("1: | 2: db");
}
