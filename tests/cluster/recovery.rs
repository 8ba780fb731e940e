//! Backups, and an etcd that is wiped or goes back in time.

use std::process::Command;

use fleet_lab::{eventually, finish};

use crate::harness::{Cluster, PREFIX, SLEEP, assert_has, becomes};

const STACK: &str = "name = 'shop'\n[vars]\nport = 80\n[update]\nmin_healthy = '0.2s'\n[[group]]\nname = 'app'\nunit = 'app@.service'\ncount = 2\n";

/// Powers etcd off, runs a script beside its folder `data`, and starts it again.
fn tamper(c: &Cluster, script: &str) {
    c.etcd[0].power_off().unwrap();
    finish(Command::new("sh").args(["-c", script]).current_dir(c.etcd[0].data().parent().unwrap()))
        .unwrap()
        .ok()
        .unwrap();
    c.etcd[0].start().unwrap();
    eventually(|| finish(c.etcdctl().args(["endpoint", "health"]))?.ok()).unwrap();
}

/// Waits until `list-machines` warns of that many machines in these words.
fn await_machine_conditions(c: &Cluster, count: usize, words: &str) {
    becomes((Some(0), count), || {
        let listing = c.try_ctl("list-machines");
        (listing.code, listing.stderr.matches(words).count())
    });
}

/// All that an operator can see of what is desired.
fn desired(c: &Cluster) -> Vec<String> {
    [
        "list-unit-files --json",
        "list-machines --json",
        "rollout history shop",
        "list-operations",
        "headroom",
        "cat idle",
        "credential list",
    ]
    .map(|listing| c.ctl(listing))
    .into()
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_wiped_etcd_is_restored_and_no_process_changes() {
    let c = Cluster::boot(&["agent_ttl=10"; 3]);
    for name in ["web@", "app@", "idle"] {
        c.file(name, SLEEP);
    }
    c.unit("all", "Global=true");
    c.share("shop.toml", STACK).unwrap();
    for command in [
        "start all web@1 web@2",
        "submit idle",
        "apply shop.toml",
        "ignore app@2",
        "metadata set 22 az=b",
        "drain host3",
        "headroom machine",
        "credential issue ann ann.json --role admin",
        "backup saved",
    ] {
        c.ctl(command);
    }
    let before = c.workloads();
    let wanted = desired(&c);
    let revision = c.revision();
    assert_has(&c.ctl_fails("restore saved"), "this cluster is in use");
    assert_eq!(c.revision(), revision);
    tamper(&c, "rm -r data");
    c.on(2, "systemctl restart fleet");
    await_machine_conditions(&c, 2, "etcd is empty or holds another cluster");
    assert_has(&c.on(2, "systemctl status fleet"), "so they are left running");
    assert_has(&c.try_ctl("doctor").stdout, "fleetctl restore FILE");
    assert_has(&c.ctl_fails("backup saved"), "no backup is made");

    let saved = c.shared_text("saved");
    for (text, cause) in [
        (&saved[..saved.len() - 100], "checksum"),
        (&saved.replace("sleep", "sloop"), "checksum"),
        ("", "not a file that"),
    ] {
        c.share("damaged", text).unwrap();
        assert_has(&c.ctl_fails("restore damaged"), cause);
    }
    assert_has(&c.ctl("restore --dry-run saved"), "Would restore");
    assert!(c.keys("unit/").is_empty() && c.keys("text/").is_empty());

    assert_has(&c.on(2, "fleetctl restore - </shared/saved"), "Restored");
    assert!(!c.try_ctl("doctor").stdout.contains("fleetctl restore FILE"));
    await_machine_conditions(&c, 0, "takes no orders");
    becomes(3, || c.machines_via(1));
    becomes(wanted, || desired(&c));
    c.ctl("headroom off");
    c.ctl("uncordon host3");
    c.sync();
    becomes([1, 2, 3], || c.hosts_of("all"));
    assert!(before.iter().all(|workload| c.workloads().contains(workload)));
    assert_eq!(c.workloads().len(), before.len() + 1, "the global on host 3");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_backup_that_lacks_a_running_unit_needs_force_and_a_restore_can_be_finished() {
    let c = Cluster::boot(&["agent_ttl=10"]);
    c.file("web@", SLEEP);
    c.file("again", SLEEP);
    c.unit("all", "Global=true\nMachineMetadata=az=b");
    c.ctl("start web@1 again all");
    c.ctl("backup saved");
    c.ctl("metadata set 11 az=b");
    let first = c.pid(1, "web@1");
    c.ctl("start web@2");
    becomes([1], || c.hosts_of("all"));
    c.ctl("restart again");
    let before = c.workloads();
    tamper(&c, "rm -r data");
    c.on(1, "systemctl restart fleet");
    await_machine_conditions(&c, 1, "another cluster");
    assert_has(&c.ctl_fails("restore saved"), "--force goes on");
    let dry_run = c.ctl("restore --dry-run saved");
    for line in [
        "again.service on 11111111 has had a command since",
        "all.service on 11111111 would be stopped: MachineMetadata",
        "web@2.service on 11111111 would be stopped",
    ] {
        assert_has(&dry_run, line);
    }
    assert!(!dry_run.contains("web@1"));

    // Format 1, the ID "x" and the mark of a restore, as one that was cut short leaves them.
    c.on(
        1,
        &format!(
            r"printf '\010\001\022\001x\040\001' | etcdctl --endpoints {} put {PREFIX}cluster",
            c.etcd[0].url()
        ),
    );
    assert_has(&c.ctl_fails("start web@3"), "run `fleetctl restore` again");
    assert_eq!(c.workloads(), before);
    c.ctl("restore --force saved");
    c.await_layout("1: again web@1");
    assert_eq!(c.pid(1, "web@1"), first);

    // With the host's memory gone too, nothing tells the new cluster that it is empty by mistake.
    c.host(1).power_off().unwrap();
    tamper(&c, "rm -r data");
    c.host(1).power_on().unwrap();
    c.host(1).await_registration().unwrap();
    assert_has(&c.ctl_fails("backup saved"), "choose another name");
}

/// `catch_up` is how many writes the old etcd has had by the time that the machines find it.
fn rewound(catch_up: usize) -> Cluster {
    let c = Cluster::boot(&["agent_ttl=1h"; 3]);
    c.file("web@", SLEEP);
    c.ctl("start web@1 web@2 web@5");
    tamper(&c, "cp -a data old");
    // The old etcd has web@5 on a machine that is empty by then.
    eventually(|| c.try_ctl("drain host3").ok()).unwrap();
    c.ctl("start web@3 web@4");
    c.ctl("backup saved");
    let before = c.workloads();
    let revision = c.revision();

    for host in &c.hosts {
        host.set_frozen(true).unwrap();
    }
    tamper(&c, "rm -r data && mv old data");
    for _ in 0..catch_up {
        c.etcd("put filler x");
    }
    assert_eq!(c.revision() > revision, catch_up > 0);
    for host in &c.hosts {
        host.set_frozen(false).unwrap();
    }
    await_machine_conditions(&c, 3, "gone back in time");

    // The proof goes with the history, and the daemon's memory with the daemon.
    for _ in 0..100 {
        c.etcd("put filler x");
    }
    c.etcd(&format!("compact --physical {}", c.revision()));
    c.on(2, "systemctl restart fleet");
    becomes(2, || c.on(2, "journalctl --unit fleet").matches("gone back in time").count());
    await_machine_conditions(&c, 3, "gone back in time");
    assert_eq!(c.workloads(), before);
    c
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_rewound_etcd_stops_nothing_and_takes_a_newer_backup() {
    let c = rewound(0);
    let before = c.workloads();
    c.ctl("restore saved");
    assert_eq!(c.rows("list-machines --fields=state"), ["open", "open", "drained"]);
    c.ctl("uncordon host3");
    c.sync();
    assert_eq!(c.workloads(), before);
    assert_eq!(c.rows("list-unit-files").len(), 5);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_rewound_etcd_that_has_caught_up_is_noticed_and_can_be_accepted() {
    let c = rewound(100);
    let first = c.pid(1, "web@1");
    assert_eq!(c.ctl("accept-rewind").matches("will follow").count(), 3);
    c.await_layout("1: web@1 | 2: web@2 | 3: web@5");
    assert_eq!(c.pid(1, "web@1"), first);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_host_that_is_reset_still_knows_that_etcd_was_rewound() {
    let c = rewound(100);
    c.host(3).power_off().unwrap();
    // Its lease would last an hour.
    c.etcd(&format!("del {PREFIX}alive/{}", c.host(3).machine_id));
    c.host(3).power_on().unwrap();
    c.host(3).await_registration().unwrap();
    becomes(true, || c.on(3, "systemctl status fleet").contains("gone back in time"));
    assert_eq!(c.pid(3, "web@5"), None);
    c.ctl("accept-rewind");
    becomes(true, || c.layout().contains("web@5"));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_cluster_whose_units_are_destroyed_can_be_restored_in_spite_of_their_rollout_history() {
    let c = Cluster::boot(&[""]);
    c.file("web@", SLEEP);
    c.ctl("submit web@");
    c.ctl("scale web@ 1 --min-healthy 0.2s");
    c.ctl("backup saved");
    c.ctl("destroy web@1 web@");
    c.ctl("restore saved");
    c.await_layout("1: web@1");
}
