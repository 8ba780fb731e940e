//! The Debian package.

use crate::bare::build_package;
use crate::harness::{Cluster, SLEEP, assert_has, becomes};

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn it_installs_upgrades_without_touching_a_unit_or_etcd_and_is_removed() {
    let c = Cluster::bare(&["agent_ttl=30"]);
    let files = c.on(1, "dpkg --listfiles fleetd");
    for file in [
        "man1/fleetd.1.gz",
        "man1/fleetctl-start.1.gz",
        "completions/fleetctl",
        "_fleetctl",
        "fleetctl.fish",
        "cloud-init.yaml",
    ] {
        assert_has(&files, file);
    }
    assert_eq!(c.pid(1, "fleet"), None);
    assert_has(&c.fails_on(1, "fleetd init"), "--address");
    assert_has(&c.fails_on(1, "fleetd init --address 10.77.0.9"), "not an address of this host");
    assert!(!c.on(1, "umask 077; fleetd init --address 10.77.0.1 --no-tokens").contains("fleet1-"));

    let as_nobody = |groups| {
        c.try_on(
            1,
            &format!("setpriv --reuid nobody --regid nogroup {groups} fleetctl list-machines"),
        )
    };
    assert_has(&as_nobody("--clear-groups").stderr, "in the group fleet");
    assert_has(&as_nobody("--groups fleet").stdout, "11111111...");

    c.file("web", SLEEP);
    c.unit("db", "OnMachineLoss=fence");
    c.ctl("start web db");
    let before = (c.workloads(), c.pid(1, "fleet-etcd"));
    let daemon = c.pid(1, "fleet");
    c.install(&build_package("2.0.1"));
    assert_has(&c.on(1, "dpkg --status fleetd"), "Version: 2.0.1");
    assert_ne!(c.pid(1, "fleet"), daemon);
    c.sync();
    assert_eq!((c.workloads(), c.pid(1, "fleet-etcd")), before);

    c.on(1, "systemctl poweroff --no-block");
    becomes(false, || c.host(1).is_on());
    c.host(1).power_off().unwrap();
    c.host(1).power_on().unwrap();
    c.await_layout("1: db web");

    c.on(1, "dpkg --no-triggers --purge fleetd && test -s /var/lib/fleet/ca.key");
    assert_eq!(c.layout(), "1:");
    assert_eq!(c.pid(1, "fleet"), None);
    assert_eq!(c.pid(1, "fleet-etcd"), None);
}
