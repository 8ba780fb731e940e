//! Versions that cannot run, names that are taken, and fencing.

use super::{REGISTRY, SERVE};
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
