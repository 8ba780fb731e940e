//! An etcd that `fleetd init` has not set up: Debian's open one, and that of the docs' recipe.

use crate::harness::{Cluster, PREFIX, SLEEP, assert_has, becomes};

/// The lab's hosts have Debian's unit, but neither the folders that packages make nor `/etc/hosts`.
const START_DEBIANS_ETCD: &str = "echo 127.0.0.1 localhost >/etc/hosts && install -d -o etcd /var/lib/etcd && install -d /etc/default && systemctl start etcd";

/// The shell blocks of the manual's page on an etcd of one's own.
fn recipe() -> Vec<String> {
    let manual = include_str!("../../docs/how-to/use-your-own-etcd.md");
    let blocks = manual.split("```sh\n").skip(1);
    blocks
        .map(|block| block.split("```").next().unwrap().replace("10.0.0.1", "10.77.0.1"))
        .collect()
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_daemon_with_no_settings_founds_no_cluster_and_one_that_exists_goes_on() {
    let c = Cluster::bare(&[""]);
    c.on(1, &format!("{START_DEBIANS_ETCD} && systemctl enable --now fleet"));
    assert_has(&c.ctl_fails("list-machines"), "run `fleetd init`");
    assert_eq!(c.on(1, &format!("etcdctl get --prefix {PREFIX}")), "");

    c.host(1).configure("etcd_servers=http://127.0.0.1:2379").unwrap();
    c.on(1, "systemctl restart fleet");
    c.file("web", SLEEP);
    c.ctl("start web");
    let advice = c.ctl("doctor");
    assert_has(&advice, "etcd is open");
    assert_has(&advice, "never been compacted");

    let before = c.workloads();
    c.host(1).configure("etcd_servers=").unwrap();
    c.on(1, "systemctl restart fleet");
    c.sync();
    assert_eq!(c.workloads(), before);

    // A host of an earlier release that has rebooted remembers nothing.
    c.on(1, "systemctl stop fleet fleet.socket && rm -r /run/fleet /var/lib/fleetd");
    c.on(1, "systemctl start fleet");
    c.await_layout("1: etcd web");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_manuals_recipe_gives_a_cluster_that_strangers_cannot_write_to() {
    let c = Cluster::bare(&["", ""]);
    let [on_etcds_host, on_each_host] = &recipe()[..] else { panic!("the recipe has changed") };
    c.on(1, START_DEBIANS_ETCD);
    let openssl_defaults = std::fs::read_to_string("/etc/ssl/openssl.cnf").unwrap();
    c.host(1).write("/etc/ssl/openssl.cnf", &openssl_defaults).unwrap();
    c.on(1, &format!("set -e\n{on_etcds_host}"));
    c.on(1, "cp /etc/etcd/ca.pem /etc/etcd/fleet.pem /etc/etcd/fleet.key /shared");
    for host in 1..=2 {
        c.on(host, &format!("set -e; cd /shared\n{on_each_host}"));
    }
    becomes(2, || c.machines_via(2));
    c.file("web@", SLEEP);
    c.ctl("start web@1 web@2");
    let advice = c.ctl("doctor");
    assert!(!advice.contains("etcd is open") && !advice.contains("compacted"), "{advice}");

    let as_nobody = "setpriv --reuid=nobody --regid=nogroup --clear-groups";
    let etcdctl = "etcdctl --dial-timeout=1s --command-timeout=1s";
    for attempt in [
        format!("{etcdctl} put a b"),
        format!("{etcdctl} --endpoints https://10.77.0.1:2379 --cacert /shared/ca.pem put a b"),
        "curl --insecure --fail https://127.0.0.1:2380/version".into(),
        "cat /etc/fleet/fleet.key".into(),
        "cat /etc/etcd/ca.key".into(),
    ] {
        let finished = c.try_on(1, &format!("{as_nobody} {attempt}"));
        assert_ne!(finished.code, Some(0), "{attempt}: {finished:#?}");
    }
}
