//! Resources, spreading, cordons, headroom and what-if, on real hosts.

use std::time::Duration;

use fleet_client::{Client, Config, Tls};
use fleet_lab::assert_transcript;

use crate::harness::{Cluster, assert_has, becomes};

/// Each machine's reserved memory, in a listing that asks for that of one host alone.
fn memory_reserved_on(c: &Cluster, host: usize) -> Vec<Option<String>> {
    let config =
        Config::new(c.host(1).endpoint().unwrap(), Tls::default(), Duration::from_secs(30));
    let listing = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let ids = vec![c.host(host).machine_id.clone()];
        Client::new(&config).unwrap().list_machines_with_reserved_on(ids).await.unwrap()
    });
    listing.machines.into_iter().map(|mut machine| machine.reserved.remove("memory")).collect()
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn machines_are_never_overcommitted_and_room_is_reused_only_once_it_is_free() {
    let c = Cluster::boot(&["resources=memory=1G,gpu=1", "resources=cpu=0.5"]);
    let cores = std::thread::available_parallelism().unwrap();
    let offered = c.rows("list-machines --fields=resources");
    assert_eq!(offered[0], format!("cpu={cores},gpu=1,memory=1G"));
    assert!(offered[1].starts_with("cpu=0.5,memory="), "{offered:?}");

    let hold = "ExecStart=/bin/sh -c 'mkdir /run/gpu && exec sleep infinity'\nExecStopPost=/bin/sh -c 'sleep 1; rmdir /run/gpu'";
    c.file("job@", &format!("[Service]\n{hold}\n[X-Fleet]\nResources=gpu=1 memory=512M\n"));
    c.unit("log", "Global=true\nResources=memory=512M");
    c.ctl("start log job@1");
    assert_eq!(c.rows("list-machines --fields=reserved"), ["gpu=1,memory=1G", "memory=512M"]);
    assert_eq!(memory_reserved_on(&c, 1), [Some("1G".into()), None]);
    assert_eq!(memory_reserved_on(&c, 2), [None, Some("512M".into())]);
    assert_has(&c.ctl_fails("start --timeout 1 job@2"), "the machine has no gpu");
    assert_has(&c.ctl("explain job@2"), "too little is free (0 of 1G)");
    c.ctl("destroy --no-block job@1");
    c.await_layout("1: job@2 log | 2: log");

    let before = c.workloads();
    c.host(1).configure("resources=memory=600M").unwrap();
    c.on(1, "systemctl reload fleet");
    becomes(true, || c.ctl("list-machines --fields=resources").contains("memory=600M"));
    c.sync();
    assert_eq!(c.workloads(), before);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn instances_spread_over_zones_and_operators_choose_machines() {
    let c = Cluster::boot(&[
        "metadata=az=a,cores=4",
        "metadata=az=a,cores=16",
        "metadata=az=b,cores=8",
    ]);
    c.unit("web@", "Spread=az");
    c.unit("db", "MachineMetadata=cores>=8 az!=b");
    c.ctl("start web@1 web@2");
    c.ctl("start db");
    assert_eq!(c.layout(), "1: web@1 | 2: db | 3: web@2");
    assert_has(&c.ctl("explain web@2"), "fewest instances of its template in their az");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_cordon_lasts_across_a_reboot_and_can_be_lifted_while_the_machine_is_away() {
    let c = Cluster::boot(&["", ""]);
    c.unit("a@", "");
    assert_eq!(c.ctl("cordon host2"), "Machine 22222222 cordoned\n");
    let reboot = |meanwhile: &dyn Fn()| {
        c.on(2, "systemctl stop fleet.socket fleet");
        c.host(2).power_off().unwrap();
        meanwhile();
        c.host(2).power_on().unwrap();
        c.host(2).await_registration().unwrap();
    };
    reboot(&|| assert_has(&c.try_ctl("list-machines").stderr, "is cordoned, and not alive"));
    c.ctl("start a@1 a@2");
    assert_eq!(c.rows("list-machines --fields=state"), ["open", "cordoned"]);
    assert_has(&c.ctl("explain a@1"), "ruled out: the machine is cordoned");
    reboot(&|| {
        c.ctl("uncordon 2222");
    });
    c.ctl("start a@3");
    assert_eq!(c.layout(), "1: a@1 a@2 | 2: a@3");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn headroom_is_kept_for_a_loss_and_then_used() {
    let c = Cluster::boot(&["resources=cpu=2"; 3]);
    c.unit("u@", "Resources=cpu=1");
    let fleetctl = c.transcript();
    fleetctl.succeeds("capacity u@");
    fleetctl.succeeds("headroom");
    fleetctl.succeeds("headroom machine");
    fleetctl.succeeds("capacity u@");
    c.ctl("start u@1 u@2 u@3 u@4");
    fleetctl.succeeds("check");
    assert_has(&c.ctl_fails("start --timeout 1 u@5"), "headroom kept for the loss of one machine");

    c.on(1, "systemctl stop fleet.socket fleet");
    c.await_layout("1: | 2: u@1 u@2 | 3: u@3 u@4");
    c.on(1, "systemctl start fleet.socket fleet");
    c.ctl("headroom off");
    c.await_layout("1: u@5 | 2: u@1 u@2 | 3: u@3 u@4");
    fleetctl.fails("check");
    assert_transcript!(fleetctl);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_dry_run_changes_nothing_and_is_what_then_happens() {
    let c = Cluster::boot(&["resources=memory=8G", "resources=memory=8G", "resources=memory=4G"]);
    c.unit("big@", "Resources=memory=2G");
    c.unit("small@", "Resources=memory=512M");
    c.unit("log", "Global=true");
    let commands = [
        "cordon 2 3",
        "start log big@1 big@2 small@1 small@2 small@3",
        "uncordon 2 3",
        "rebalance",
        "move small@1 --exclude 1",
        "drain 2",
    ];
    c.ctl("snapshot --save offline.json");
    let placements = |json: String| {
        let snapshot: serde_json::Value = serde_json::from_str(&json).unwrap();
        let units = snapshot["units"].as_array().unwrap().iter();
        (
            snapshot["machines"].clone(),
            units.map(|unit| format!("{} {}", unit["name"], unit["machineID"])).collect::<Vec<_>>(),
        )
    };
    for command in commands {
        let stored = || (c.ctl("snapshot"), c.keys("operation/"));
        let before = stored();
        let told = c.ctl(&format!("{command} --dry-run --save live.json"));
        assert_eq!(stored(), before, "{command}");
        assert_eq!(c.ctl(&format!("{command} --snapshot offline.json --save offline.json")), told);
        c.ctl(command);
        assert_eq!(
            placements(c.ctl("snapshot")),
            placements(c.shared_text("live.json")),
            "{command}"
        );
    }
    assert_eq!(c.layout(), "1: big@1 log small@2 small@3 | 2: | 3: big@2 log small@1");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_bad_request_is_explained_and_changes_nothing() {
    let c = Cluster::boot(&["", ""]);
    c.unit("a", "");
    c.unit("log", "Global=true");
    c.unit("bad", "Resources=memory=lots");
    c.ctl("start a log");
    c.sync();
    let revision = c.revision();

    let fleetctl = c.transcript();
    for command in [
        "drain 1 9",
        "cordon 99999999999999999999999999999999",
        "drain 1 --save next.json",
        "move a --to az=z",
        "move a --to 2 --exclude 2",
        "move a nothing",
        "move log",
        "start bad",
        "capacity bad",
        "check --by rack",
        "headroom rack",
        "cancel 1",
        "operation 1 --follow",
    ] {
        fleetctl.fails(command);
    }
    assert_transcript!(fleetctl);
    assert_eq!(c.revision(), revision);
}
