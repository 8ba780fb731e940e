//! Switching over from fleet, on a v2 keyspace and hosts laid out as fleet leaves them.

use fleet_lab::{Lab, finish};
use fleet_model::UnitFile;
use serde_json::json;

use crate::harness::{Cluster, PREFIX, SLEEP, assert_has, becomes, blueprint};

/// The arguments that import from the lab's etcd into itself, with no daemon.
pub const IMPORT: &str =
    "--driver=etcd --endpoint http://10.77.0.201:2379 import --from http://10.77.0.201:2379";
const ONESHOT: &str = "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo ran >>/shared/log'\n";

/// Boots hosts on which fleetd has never run, and an etcd that also has the v2 API.
pub fn boot_without_starting_fleetd(hosts: &[&str]) -> Cluster {
    let mut plan = blueprint(hosts);
    plan.etcd_flags.push("--enable-v2".into());
    let c = Cluster(Lab::build(&plan).unwrap());
    c.etcd[0].start().unwrap();
    for host in &c.hosts {
        host.write(
            "/etc/systemd/system/fleet.service.d/later.conf",
            "[Unit]\nConditionPathExists=/run/switch\n",
        )
        .unwrap();
        host.power_on().unwrap();
        fleet_lab::eventually(|| host.run("systemctl start dbus")).unwrap();
    }
    fleet_lab::eventually(|| finish(c.etcdctl().args(["endpoint", "health"]))?.ok()).unwrap();
    c
}

/// Starts fleetd for the first time on a host of [`boot_without_starting_fleetd`].
pub fn start_fleetd(c: &Cluster, host: usize) {
    c.on(host, "touch /run/switch && systemctl start fleet.socket fleet");
}

/// Writes one of fleet's keys through etcd's v2 API.
fn store(c: &Cluster, key: &str, value: &str) {
    let url = format!("{}/v2/keys{PREFIX}{key}", c.etcd[0].url());
    let mut curl = c.on_network("curl");
    curl.args(["--fail", "--noproxy", "*", "--request", "PUT", &url, "--data-urlencode"]);
    finish(curl.arg(format!("value={value}"))).unwrap().ok().unwrap();
}

/// Records a unit as fleet did, and starts it on these hosts as fleet did.
fn left_by_fleet(c: &Cluster, name: &str, text: &str, state: &str, hosts: &[usize]) {
    let file = UnitFile::parse(text).unwrap();
    store(c, &format!("unit/{}", file.hash()), &json!({"Raw": file.canonical()}).to_string());
    store(
        c,
        &format!("job/{name}/object"),
        &json!({"Name": name, "UnitHash": file.hash().0}).to_string(),
    );
    store(c, &format!("job/{name}/target-state"), state);
    if let [host] = hosts {
        store(c, &format!("job/{name}/target"), &c.host(*host).machine_id);
    }
    c.share(name, file.canonical()).unwrap();
    for &host in hosts {
        let path = format!("/run/fleet/units/{name}");
        c.on(host, &format!("install -D /shared/{name} {path} && systemctl link --runtime {path} && systemctl start {name}"));
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_cluster_is_taken_over_with_no_restart_and_what_cannot_come_is_listed() {
    let c = boot_without_starting_fleetd(&["", "", ""]);
    let with = |options: &str| format!("{SLEEP}[X-Fleet]\n{options}\n");
    left_by_fleet(&c, "db.service", &with("MachineMetadata=disk=ssd"), "launched", &[3]);
    left_by_fleet(&c, "announce.service", &with("MachineOf=web.service"), "launched", &[2]);
    left_by_fleet(&c, "web.service", SLEEP, "launched", &[2]);
    left_by_fleet(&c, "once.service", ONESHOT, "launched", &[1]);
    left_by_fleet(&c, "all.service", &with("Global=true"), "launched", &[1, 2, 3]);
    left_by_fleet(&c, "web@.service", SLEEP, "inactive", &[]);
    left_by_fleet(&c, "typo.service", &with("Conflict=web*"), "launched", &[1]);
    left_by_fleet(&c, "tail.service", &with("MachineOf=typo.service"), "launched", &[1]);
    left_by_fleet(&c, "odd.service", SLEEP, "running", &[]);
    store(&c, "job/hollow.service/target-state", "launched");
    store(&c, &format!("machines/{}/metadata/disk", c.host(3).machine_id), "ssd");
    let before = c.workloads();

    let dry_run = c.try_ctl(&format!("{IMPORT} --dry-run"));
    assert_eq!(c.keys("").len(), 0);
    let imported = c.try_ctl(IMPORT);
    assert_eq!(imported.code, Some(1));
    assert_eq!(dry_run.stdout.replace("to-import", "imported"), imported.stdout);
    for line in [
        "imported\tlaunched on 33333333",
        "/disk\timported\tssd",
        "left-out\ttypo.service: line 5: [X-Fleet] has no option Conflict=",
        "left-out\tit follows typo.service",
        "left-out\tits desired state, \"running\", is not a state",
        "left-out\tfleet has no object for it",
    ] {
        assert_has(&imported.stdout, line);
    }

    // One host at a time: the first must not take the others' units for lost.
    for host in 1..=3 {
        start_fleetd(&c, host);
        c.sync();
        assert_eq!(c.workloads(), before);
    }
    assert_eq!(c.shared_text("log"), "ran\n");
    assert_eq!(c.rows("list-unit-files --fields=unit,state").len(), 6);
    assert_has(
        &c.ctl("list-units --fields=unit,detail"),
        "not in the registry, so it is left alone",
    );

    c.ctl("destroy db");
    let revision = c.revision();
    assert!(!c.try_ctl(IMPORT).stdout.contains("imported\t"));
    assert_eq!(c.revision(), revision);
    assert_eq!(c.hosts_of("db"), [0; 0]);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_imported_unit_keeps_the_meaning_that_it_ran_with() {
    let c = boot_without_starting_fleetd(&["", ""]);
    // To fleet an empty value reset nothing, so this unit is global.
    let text = format!("{SLEEP}\n[X-Fleet]\nGlobal=true\nGlobal=\n");
    left_by_fleet(&c, "all.service", &text, "launched", &[1, 2]);
    let before = c.workloads();
    c.ctl(IMPORT);
    for host in 1..=2 {
        start_fleetd(&c, host);
    }
    c.await_machines(2);
    c.sync();
    assert_eq!(c.rows("list-unit-files --fields=unit,global"), ["all.service true"]);
    assert_eq!(c.workloads(), before);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_daemon_that_starts_before_the_import_leaves_fleets_units_running() {
    let c = boot_without_starting_fleetd(&[""]);
    left_by_fleet(&c, "web.service", SLEEP, "launched", &[1]);
    let before = c.workloads();
    start_fleetd(&c, 1);
    c.sync();
    c.on(1, "curl --silent --output /shared/dump 'http://10.77.0.201:2379/v2/keys/_coreos.com/fleet?recursive=true'");
    c.ctl("import --from dump");
    becomes(true, || c.ctl("explain web").ends_with("running\n"));
    assert_eq!(c.workloads(), before);
    assert_has(
        &c.ctl_fails(&format!("{IMPORT} --etcd-key-prefix /wrong")),
        "check --etcd-key-prefix",
    );
}
