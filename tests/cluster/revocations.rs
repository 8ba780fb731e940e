//! Access that was taken away stays away through a restore.

use crate::harness::{Cluster, assert_has, becomes};

const WIPE: &str = "systemctl stop fleet-etcd && rm -r /var/lib/fleet-etcd";

/// What fleetctl says to the holder of the credential. It is empty if they get in.
fn refusal(c: &Cluster, name: &str) -> String {
    c.try_on(1, &format!("fleetctl --credential /shared/{name}.json list-units")).stderr
}

/// The backup `saved` has ann and bob, and the workers 2 and 3. Then ann and host 3 lose their access.
fn revoked_after_a_backup() -> (Cluster, String) {
    let c = Cluster::bare(&["agent_ttl=10"; 3]);
    let [_, worker] = c.init();
    for host in 2..=3 {
        c.on(host, &worker);
    }
    c.ctl("credential issue ann ann.json --role admin");
    c.ctl("credential issue bob bob.json --role admin");
    c.ctl("backup saved");
    c.ctl("credential revoke ann");
    c.ctl("remove-machine host3");
    (c, worker)
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn what_a_surviving_host_knows_to_be_revoked_stays_so() {
    let (c, join) = revoked_after_a_backup();
    c.on(1, &format!("{WIPE} && fleetd recover --timeout 60"));
    let told = c.try_ctl("restore saved").stderr;
    assert_has(&told, "the credential ann (admin), which was revoked since");
    assert_has(&told, "machine 33333333 (host3), which was revoked since");
    assert_has(&refusal(&c, "ann"), "has been revoked");
    assert_eq!(refusal(&c, "bob"), "");
    becomes(true, || {
        c.on(3, "systemctl show fleet --property StatusText").contains("permission denied")
    });
    becomes(2, || c.machines_via(1));

    c.on(3, &join);
    becomes(3, || c.machines_via(1));
    c.sync();
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn where_no_host_knows_credentials_wait_for_an_admin_and_a_host_that_does_has_its_say() {
    let (c, _) = revoked_after_a_backup();
    let forget = "systemctl stop fleet fleet.socket && mv /var/lib/fleetd/revocations /root";
    c.on(1, &format!("{forget} && {WIPE} && fleetd recover --timeout 60"));
    assert_has(&c.try_ctl("restore saved").stderr, "fleetctl credential confirm bob");
    for name in ["ann", "bob"] {
        assert_has(&refusal(&c, name), "is disabled");
    }
    assert_has(&c.try_ctl("doctor").stdout, "bob came from a backup");
    c.ctl("credential confirm ann bob");
    assert_eq!(refusal(&c, "bob"), "");

    // This stands for a control host that comes back with its file.
    c.on(1, "mv /root/revocations /var/lib/fleetd && systemctl restart fleet");
    becomes(true, || refusal(&c, "ann").contains("has been revoked"));
    becomes(2, || c.machines_via(1));
    assert_eq!(refusal(&c, "bob"), "");
}
