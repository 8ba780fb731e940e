//! fleetctl plans a dry run itself, on a snapshot that the daemon sends. Release 1 refuses a snapshot
//! with a key that it does not know, so a newer daemon must send it none.

use super::own_etcd::{boot_release_1, upgrade, upgrade_all};
use crate::harness::{Cluster, SLEEP, assert_has};

/// Each command, and a part of what it must print.
const DRY_RUNS: [(&str, &str); 4] = [
    ("snapshot", "web@1.service"),
    ("start web@2 --dry-run", "Would put web@2.service"),
    ("move web@1 --dry-run", "Would move web@1.service"),
    ("capacity solo@.service", "2 more of solo@.service fit"),
];

/// Boots two hosts with release 1, and starts units of which later releases record more.
fn with_units() -> Cluster {
    let c = boot_release_1(&["", ""]);
    c.file("web@", SLEEP);
    c.unit("solo@", "Conflicts=solo@*");
    c.file("db", &format!("{SLEEP}StateDirectory=db\n"));
    c.file("migrate", "[Service]\nType=oneshot\nExecStart=/bin/true\n");
    c.old_ctl(1, "start web@1 db migrate");
    c
}

#[track_caller]
fn check_old_fleetctl(c: &Cluster) {
    for (command, expected) in DRY_RUNS {
        assert_has(&c.old_ctl(1, command), expected);
    }
}

#[test]
#[ignore = "needs the lab and release 1: run scripts/upgrade"]
fn the_new_fleetctl_plans_through_an_old_daemon() {
    let c = with_units();
    for (command, expected) in DRY_RUNS {
        assert_has(&c.ctl(command), expected);
    }
}

#[test]
#[ignore = "needs the lab and release 1: run scripts/upgrade"]
fn the_old_fleetctl_plans_while_some_hosts_are_old() {
    let c = with_units();
    upgrade(&c, 1);
    c.sync();
    check_old_fleetctl(&c);
}

#[test]
#[ignore = "needs the lab and release 1: run scripts/upgrade"]
fn the_old_fleetctl_plans_when_all_hosts_are_new() {
    let c = with_units();
    upgrade_all(&c);
    check_old_fleetctl(&c);
}
