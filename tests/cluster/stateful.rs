//! Units that keep data on their machine, and singletons that must not run twice.

use crate::harness::{Cluster, assert_has, becomes};

/// It fails if it finds no data, unless `/shared/seed` lets it begin with none.
const DATABASE: &str = "[Service]\nStateDirectory=db\n\
    ExecStart=/bin/sh -c 'rm /shared/seed && touch /var/lib/db/rows; ls /var/lib/db/rows && exec sleep infinity'\n";
/// It takes a second to stop, and notes a start that finds another copy holding the lock.
const SINGLETON: &str = "[Service]\nExecStop=/bin/sleep 1\n\
    ExecStart=/bin/sh -c 'exec 9>/shared/%n.lock; flock --nonblock 9 || echo %n >>/shared/twice; exec sleep infinity'\n";

fn with_a_database() -> Cluster {
    let c = Cluster::boot(&["", "", ""]);
    c.file("db", DATABASE);
    c.share("seed", "").unwrap();
    c.start_on(3, "db");
    c
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_database_stays_with_its_data_through_every_command() {
    let c = with_a_database();
    c.ctl("stop db");
    c.ctl("unload db");
    assert_has(&c.ctl("explain db"), "its data is on machine 33333333");
    assert_eq!(c.problems(), "");
    assert_has(&c.ctl("start --dry-run db"), "33333333");
    c.ctl("start db");
    c.file("db", &format!("{DATABASE}Nice=1\n"));
    c.ctl("apply db.service --min-healthy 0.2");
    c.ctl("rebalance");
    assert_has(&c.try_ctl("move db").stderr, "--leave-data");
    assert_has(&c.ctl_fails("remove-machine host3"), "has the data of db.service");
    assert_eq!(c.layout(), "1: | 2: | 3: db");

    let drained = c.try_ctl("drain host3");
    assert_eq!(drained.code, Some(0), "{drained:#?}");
    assert_has(&(drained.stdout + &drained.stderr), "Stopped db.service on 33333333");
    assert_has(&c.ctl("doctor"), "fleetctl uncordon 33333333");
    assert_eq!(c.layout(), "1: | 2: | 3:");
    c.ctl("uncordon host3");
    c.await_layout("1: | 2: | 3: db");

    c.ctl("unload db");
    c.ctl("destroy db");
    becomes(0, || c.keys("placement/").len());
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_database_waits_for_its_lost_machine_until_its_data_is_given_up() {
    let c = with_a_database();
    c.host(3).power_off().unwrap();
    becomes(true, || c.problems().contains("which is gone"));
    assert_has(&c.ctl("explain db"), "fleetctl move db.service --leave-data");
    c.sync();
    assert_eq!(c.layout(), "1: | 2: | 3:");
    c.host(3).power_on().unwrap();
    c.await_layout("1: | 2: | 3: db");

    c.host(3).power_off().unwrap();
    c.await_machines(2);
    c.share("seed", "").unwrap();
    c.ctl("move db --to host2 --leave-data");
    assert_eq!(c.layout(), "1: | 2: db | 3:");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_singleton_stops_before_its_new_copy_starts_in_every_planned_move() {
    let c = Cluster::boot(&["metadata=role=a"; 3]);
    c.file("one", &format!("{SINGLETON}[X-Fleet]\nMachineMetadata=role=a\n"));
    c.file("solo@", &format!("{SINGLETON}[X-Fleet]\nOverlap=false\n"));
    c.file("web@", SINGLETON);
    c.file("both", &format!("{SINGLETON}[X-Fleet]\nOverlap=true\n"));
    c.start_on(3, "one solo@1 web@1 both");
    c.ctl("drain host3");
    let mut twice = Vec::from_iter(c.shared_text("twice").lines().map(str::to_owned));
    twice.sort();
    assert_eq!(twice, ["both.service", "web@1.service"]);

    c.share("twice", "").unwrap();
    c.ctl("uncordon host3");
    c.ctl("move one --to host3");
    c.ctl("metadata set host3 role=b");
    becomes(true, || matches!(c.hosts_of("one")[..], [1 | 2]));
    let home = c.hosts_of("one")[0];
    c.unit("usurper", &format!("MachineID={}\nReplaces=one.service", c.host(home).machine_id));
    c.ctl("start usurper");
    becomes([3 - home], || c.hosts_of("one"));
    c.ctl("start one");
    assert_eq!(c.shared_text("twice"), "");
}
