//! Which image runs: pins, private registries, and registries that are down.

use super::{PRIVATE_REGISTRY, REGISTRY, SERVE};
use crate::harness::{Cluster, PREFIX, assert_has, becomes};

fn versions<const N: usize>(c: &Cluster, stems: [&str; N]) -> [String; N] {
    stems.map(|stem| c.in_container(stem, "cat /version").trim().to_owned())
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn one_version_runs_one_digest_wherever_its_tag_has_moved_and_so_does_an_undo() {
    let c = Cluster::with_podman(&["", "", ""]);
    c.container("web@", &format!("{SERVE}\nPull=always"), "Conflicts=web@*");
    c.ctl("submit web@.container");
    c.ctl("start web@1.container");
    c.push_app("1", "two");
    c.ctl("start web@2.container");
    c.ctl("restart web@1.container");
    assert_eq!(versions(&c, ["web@1", "web@2"]), ["one", "one"]);

    c.container("web@", &format!("{SERVE}\nLabel=build=2"), "Conflicts=web@*");
    c.ctl("apply web@.container --min-healthy 0.1s");
    assert_eq!(versions(&c, ["web@1", "web@2"]), ["two", "two"]);

    c.ctl("backup backup.json");
    c.etcd(&format!("del --prefix {PREFIX}"));
    c.ctl("restore --force backup.json");
    c.ctl("rollout undo web@.container --min-healthy 0.1s");
    c.ctl("start web@3.container");
    assert_eq!(versions(&c, ["web@1", "web@2", "web@3"]), ["one", "one", "one"]);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_unit_that_is_destroyed_and_started_again_follows_its_tag_and_pins_a_list_of_images() {
    let c = Cluster::with_podman(&[""]);
    c.container("web", SERVE, "");
    c.ctl("start web.container");
    assert_eq!(c.keys("pin/").len(), 1);
    c.ctl("destroy web.container");
    becomes(0, || c.keys("pin/").len());

    c.push_app("2", "two");
    let list = c.on(
        1,
        &format!(
            "set -e; podman='podman --root /var/build --runroot /run/build'
            $podman manifest create --all list {REGISTRY}/app:2 >/dev/null
            $podman manifest push --quiet --digestfile /run/digest list {REGISTRY}/app:1 >/dev/null
            cat /run/digest"
        ),
    );
    c.ctl("start web.container");
    assert_eq!(versions(&c, ["web"]), ["two"]);
    assert_has(&c.on(1, "systemctl show -p ExecStart web"), &format!("/app@{list} "));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_worker_pulls_with_a_secret_and_boots_with_neither_the_registry_nor_the_cluster() {
    let c = Cluster::joined_with_podman(&["", ""]);
    c.push_app("1", "one");
    let keys = format!("{SERVE}\nImage={PRIVATE_REGISTRY}/app:1\nVolume=data:/data");
    c.container("web", &keys, "MachineID=22222222\nPullSecret=login");
    assert_has(&c.ctl_fails("start web.container"), "login");
    c.set_secret("login", "ci:wrong\n");
    assert_has(&c.ctl_fails("start web.container"), "authentication required");

    c.set_secret("login", "ci:s3:cret\r\n");
    c.ctl("start web.container");
    assert_eq!(versions(&c, ["web"]), ["one"]);
    let copies = "grep -rls -e s3:cret -e Y2k6czM6Y3JldA /run/fleet /var/lib/fleetd /root; true";
    becomes("", || c.on(2, copies));

    becomes(1, || c.try_on(2, "ls /var/lib/fleetd/pins").stdout.lines().count());
    for host in [1, 2] {
        c.host(host).power_off().unwrap();
    }
    c.host(2).power_on().unwrap();
    let answer = "podman exec systemd-web cat /version";
    becomes(true, || c.hosts_of("web") == [2] && c.try_on(2, answer).stdout == "one\n");
}
