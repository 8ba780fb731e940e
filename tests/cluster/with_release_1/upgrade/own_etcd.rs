//! Boots and upgrades a release 1 cluster on the lab's etcd, which is quicker than `fleetd init`.

use std::fs;

use crate::harness::Cluster;
use crate::import::{boot_without_starting_fleetd, start_fleetd};

const DROP_IN: &str = "/etc/systemd/system/fleet.service.d/release-1.conf";

/// Boots hosts that run release 1's fleetd, on the lab's own etcd.
pub fn boot_release_1(hosts: &[&str]) -> Cluster {
    let c = boot_without_starting_fleetd(hosts);
    c.share_release_1();
    for (host, number) in c.hosts.iter().zip(1..) {
        let drop_in = "[Service]\nExecStart=\nExecStart=/shared/release-1/fleetd\n";
        host.write(DROP_IN, drop_in).unwrap();
        c.on(number, "systemctl daemon-reload");
        start_fleetd(&c, number);
        host.await_registration().unwrap();
    }
    c
}

/// Restarts one host's fleetd as the program under test.
pub fn upgrade(c: &Cluster, host: usize) {
    fs::remove_file(c.host(host).path(DROP_IN)).unwrap();
    c.on(host, "systemctl daemon-reload && systemctl restart fleet");
    c.host(host).await_registration().unwrap();
}

/// Upgrades each host in turn, and waits until the new daemons have acted on all that they found.
pub fn upgrade_all(c: &Cluster) {
    for host in 1..=c.hosts.len() {
        upgrade(c, host);
    }
    c.sync();
}
