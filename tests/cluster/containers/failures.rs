//! Versions that cannot run, names that are taken, and fencing.

use super::{PRIVATE_REGISTRY, REGISTRY, SERVE};
use crate::harness::{Cluster, assert_has, becomes};

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_version_that_podman_cannot_run_says_why_and_disturbs_nothing() {
    let c = Cluster::with_podman(&[""]);
    c.container("web", SERVE, "");
    c.ctl("start web.container");
    c.on(1, &format!("podman run --detach --name mine {REGISTRY}/app:1 sleep 1d"));
    let before = c.container_ids(1);

    for (keys, message) in [
        ("Colour=red", "unsupported key 'Colour' in group 'Container' in web.container"),
        (&format!("Image={REGISTRY}/app:9"), "manifest unknown"),
        ("Image=localhost/built:1", "does not have the image localhost/built:1"),
        ("ContainerName=mine", "the name mine is taken"),
    ] {
        c.container("web", &format!("{SERVE}\n{keys}"), "");
        assert_has(&c.ctl_fails("start --replace web.container"), message);
    }
    c.file("bad.network", "[Network]\nColour=red\n");
    c.container("web", &format!("{SERVE}\nNetwork=bad.network"), "");
    assert_has(&c.ctl_fails("start --replace web.container"), "group 'Network' in bad.network");

    c.container("twin", &format!("{SERVE}\nContainerName=systemd-idle"), "");
    c.container("idle", SERVE, "");
    c.ctl("load twin.container");
    assert_has(&c.ctl_fails("start --timeout 3s idle.container"), "also systemd-idle in Podman");
    c.ctl("destroy idle.container twin.container");

    c.unit("web", "");
    assert_has(&c.ctl_fails("start --timeout 3s web.service"), "web.service");
    c.ctl("destroy web.service");
    c.container("web", SERVE, "");
    c.ctl("start --replace web.container");
    assert_eq!(c.container_ids(1), before);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_fenced_container_that_ignores_signals_is_dead_before_its_replacement_starts() {
    let c = Cluster::with_podman(&["", "", ""]);
    c.ctl("cordon host1");
    // Every host sees the same lock, which the kernel frees only when its holder has ended.
    let script = "trap '' TERM; exec 9>/shared/lock; /flock -n 9 || echo overlap >>/shared/starts; \
        echo started >>/shared/starts; while :; do sleep 1 9>&-; done";
    let flock = "Volume=/usr:/usr:ro\nVolume=/usr/lib:/lib:ro\nVolume=/usr/lib64:/lib64:ro\n\
        Volume=/usr/bin/flock:/flock:ro";
    let keys = format!("Volume=/shared:/shared\n{flock}\nStopTimeout=600\nExec=sh -c \"{script}\"");
    c.container("db", &format!("{keys}\n[Service]\nTimeoutStopSec=600"), "OnMachineLoss=fence");
    c.ctl("start db.container");
    becomes("started\n", || c.shared_text("starts"));

    let first = c.hosts_of("db")[0];
    c.host(first).cut_off().unwrap();
    becomes(true, || c.shared_text("starts").lines().count() > 1);
    assert_eq!(c.shared_text("starts"), "started\nstarted\n");
    becomes(vec![5 - first], || c.hosts_of("db"));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_pods_containers_come_back_with_it_after_a_rollback_or_a_stop_by_hand() {
    let c = Cluster::with_podman(&[""]);
    c.file("app.pod", "[Pod]\n");
    c.container("web", &format!("{SERVE}\nPod=app.pod"), "");
    c.ctl("start app.pod web.container");

    c.file("app.pod", "[Pod]\nNetwork=missing\n");
    c.ctl_fails("apply app.pod");
    c.await_layout("1: app-pod web");

    c.file("app.pod", "[Pod]\n");
    becomes(["active", "active"].map(String::from).to_vec(), || {
        c.rows("list-units --fields=active")
    });
    c.on(1, "podman pod stop systemd-app");
    c.await_phase("app.pod", "it has been stopped on its machine");
    c.ctl("start app.pod");
    c.await_layout("1: app-pod web");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_later_start_pulls_a_pruned_image_with_its_login_and_spares_what_has_taken_its_name() {
    let c = Cluster::with_podman(&[""]);
    c.give_every_host_a_key();
    c.set_secret("login", "ci:s3:cret");
    let keys = format!("{SERVE}\nImage={PRIVATE_REGISTRY}/app:1\nContainerName=web");
    c.container("web", &keys, "PullSecret=login");
    c.ctl("start web.container");
    c.ctl("stop web.container");
    c.on(1, "podman image prune --all --force");
    c.ctl("start web.container");
    c.ctl("stop web.container");

    c.on(1, &format!("podman run --detach --name web {REGISTRY}/app:1 sleep 1d"));
    let by_hand = c.container_ids(1);
    assert_has(&c.ctl_fails("start web.container"), "the name web is taken");
    assert_eq!(c.container_ids(1), by_hand);
    c.on(1, "podman rm --force --time 0 web");
    c.ctl("start web.container");
    assert_eq!(c.layout(), "1: web");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_container_outside_its_units_cgroup_ends_when_it_is_destroyed() {
    let c = Cluster::with_podman(&[""]);
    let keys = "Exec=sleep 1d\nStopTimeout=600\nCgroupsMode=no-conmon\n[Service]\nTimeoutStopSec=3";
    c.container("stuck", keys, "");
    c.ctl("start stuck.container");
    let sleepers = || c.on(1, "pgrep --count --full '^sleep 1d$' || true");
    assert_eq!(sleepers(), "1\n");
    c.ctl("destroy stuck.container");
    becomes("0\n", sleepers);
}
