//! Hosts that boot while the control plane is down.

use fleet_lab::eventually;

use crate::harness::{Cluster, SLEEP, assert_has, becomes};

fn power_on(c: &Cluster, host: usize) {
    c.host(host).power_on().unwrap();
    eventually(|| c.host(host).run("systemctl is-active fleet")).unwrap();
}

/// Waits until the host has saved the unit, or with `false`, until it has saved that it is gone.
fn await_saved(c: &Cluster, host: usize, unit: &str, is_saved: bool) {
    let file = c.host(host).path("/var/lib/fleetd/boot-units");
    becomes(is_saved, || std::fs::read_to_string(&file).unwrap_or_default().contains(unit));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn after_a_power_cut_hosts_start_what_cannot_have_moved_and_that_is_adopted() {
    let c = Cluster::bare(&["agent_ttl=10"; 4]);
    let [control, worker] = c.init();
    for (host, join) in [(2, &control), (3, &control), (4, &worker)] {
        c.on(host, join);
    }
    c.unit("all", "Global=true");
    c.unit("pinned", "MachineID=11111111");
    c.file("db", &format!("{SLEEP}StateDirectory=db\n"));
    c.unit("sidecar", "MachineOf=db.service");
    c.unit("waits", "OnMachineLoss=wait");
    c.unit("fenced", "MachineID=44444444\nOnMachineLoss=fence");
    c.unit("plain", "");
    c.unit("stopped", "OnMachineLoss=wait");
    c.unit("destroyed", "OnMachineLoss=wait");
    let once = "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo ran >>/shared/runs'\n";
    c.file("migration", &format!("{once}[X-Fleet]\nMachineID=44444444\n"));
    c.file("echo.socket", "[Socket]\nListenStream=7\nAccept=yes\n[X-Fleet]\nGlobal=true\n");
    c.file("echo@", "[Service]\nExecStart=/bin/echo hello\nStandardInput=socket\n");
    c.ctl("submit echo@");
    c.ctl("start all pinned echo.socket");
    c.start_on(4, "db sidecar waits fenced plain stopped destroyed migration");
    c.ctl("stop stopped");
    c.ctl("destroy destroyed");
    await_saved(&c, 4, "destroyed", false);
    await_saved(&c, 1, "pinned", true);
    assert_eq!(c.on(4, "stat --format %a /var/lib/fleetd/boot-units"), "600\n");

    for host in &c.hosts {
        host.power_off().unwrap();
    }
    // One control host of three has no quorum.
    power_on(&c, 1);
    power_on(&c, 4);
    c.await_layout("1: all pinned | 2: | 3: | 4: all db sidecar waits");
    becomes("hello\n", || c.try_on(4, "socat -u TCP:127.0.0.1:7 -").stdout);
    becomes("1: all pinned | 2: | 3: | 4: all db sidecar waits", || c.layout());
    let started_alone = c.workloads();

    power_on(&c, 2);
    power_on(&c, 3);
    becomes(4, || c.machines_via(1));
    becomes(true, || c.hosts_of("plain").len() == 1 && c.hosts_of("fenced") == [4]);
    becomes("", || c.problems());
    c.sync();
    let running = c.workloads();
    assert!(started_alone.iter().all(|it| running.contains(it)), "{started_alone:?} {running:?}");
    assert_eq!(c.hosts_of("stopped"), [0; 0]);
    assert_eq!(c.shared_text("runs"), "ran\n");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn what_was_changed_meanwhile_is_put_right_when_the_cluster_answers() {
    let c = Cluster::boot(&["", ""]);
    c.unit("kept", "Global=true");
    c.unit("gone", "Global=true");
    c.ctl("start kept gone");
    await_saved(&c, 2, "gone", true);
    c.host(2).power_off().unwrap();
    c.ctl("destroy gone");

    c.host(2).cut_off().unwrap();
    power_on(&c, 2);
    c.await_layout("1: kept | 2: gone kept");
    let kept = c.pid(2, "kept");
    // A daemon that restarts meanwhile leaves them as they are.
    c.on(2, "systemctl restart fleet");

    c.host(2).reconnect().unwrap();
    c.await_layout("1: kept | 2: kept");
    assert_eq!(c.pid(2, "kept"), kept);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn neither_a_removed_host_nor_a_clone_starts_anything() {
    let c = Cluster::bare(&[""; 4]);
    let [_, worker] = c.init();
    for host in 2..=4 {
        c.on(host, &worker);
    }
    c.unit("all", "Global=true");
    c.ctl("start all");
    for host in 2..=4 {
        await_saved(&c, host, "all", true);
        c.host(host).power_off().unwrap();
    }
    c.ctl("remove-machine host2 --force");
    c.host(3).write("/etc/machine-id", &"c".repeat(32)).unwrap();

    // Host 4 boots last and does go on alone, so by then the others have had their chance.
    for host in [3, 4] {
        c.host(host).cut_off().unwrap();
    }
    for host in 2..=4 {
        power_on(&c, host);
    }
    becomes(true, || c.pid(4, "all").is_some());
    assert_eq!(c.hosts_of("all"), [1, 4]);
    assert_has(&c.on(2, "systemctl show fleet --property StatusText"), "permission denied");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn hosts_that_were_removed_before_a_rotation_start_nothing() {
    let c = Cluster::bare(&["agent_ttl=10"; 5]);
    let [control, worker] = c.init();
    for (host, join) in [(2, &control), (3, &control), (4, &worker), (5, &worker)] {
        c.on(host, join);
    }
    c.unit("all", "Global=true");
    c.ctl("start all");
    for host in 3..=5 {
        await_saved(&c, host, "all", true);
        c.host(host).power_off().unwrap();
    }
    c.ctl("remove-machine host4 --force");
    c.ctl("remove-machine host3 --force");
    becomes(true, || c.try_ctl("rotate status").stdout.contains("step 3"));
    becomes(true, || c.try_ctl("rotate status").stdout.contains("has ended"));

    // Host 5 boots last and does go on alone, so by then the others have had their chance.
    c.host(5).cut_off().unwrap();
    for host in 3..=5 {
        power_on(&c, host);
    }
    becomes(true, || c.pid(5, "all").is_some());
    assert_eq!(c.hosts_of("all"), [1, 2, 5]);
}
