//! Bad input gets its cause and its fix, and changes nothing.

use fleet_lab::finish;

use crate::harness::{Cluster, PREFIX, SLEEP, assert_has};

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn one_bad_unit_in_a_command_stores_none() {
    let c = Cluster::boot(&[""]);
    c.leader();
    c.file("good", SLEEP);
    c.file("syntax", "[Service]\nExecStart /bin/true\n");
    c.unit("pair", "Global=true\nMachineOf=good.service");
    c.file("template@", SLEEP);
    c.share("latin1.service", b"[Unit]\nDescription=caf\xe9\n").unwrap();
    let revision = c.revision();
    for (bad, message) in [
        ("syntax", "syntax.service:2:1"),
        ("pair", "Global cannot be used with MachineOf"),
        ("template@", "name an instance"),
        ("latin1", "latin1.service:2: this is not UTF-8"),
        ("missing", "neither stored nor a file"),
        ("na%me", "not a valid unit name"),
    ] {
        assert_has(&c.ctl_fails(&format!("start good {bad}")), message);
    }
    assert_has(&c.ctl_fails("cat good"), "not found");
    assert_has(&c.ctl_fails("explain good"), "does not exist");
    assert_eq!(c.revision(), revision);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn commands_name_etcd_when_it_is_down_and_work_when_it_is_back() {
    let c = Cluster::boot(&[""]);
    c.file("web", SLEEP);
    c.etcd[0].power_off().unwrap();
    for command in ["list-units", "start web"] {
        assert_has(
            &c.ctl_fails(command),
            "cannot reach etcd (http://10.77.0.201:2379: Connection refused",
        );
    }
    c.on(1, "systemctl restart fleet");
    assert_has(&c.ctl_fails("list-machines"), "etcd_servers");
    assert_has(&c.on(1, "systemctl show --property StatusText fleet"), "cannot reach etcd");

    c.etcd[0].start().unwrap();
    c.host(1).await_registration().unwrap();
    assert_eq!(c.rows("list-unit-files").len(), 0);
    c.ctl("start web");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_daemon_refuses_a_registry_of_a_newer_format() {
    let c = Cluster::boot(&[""]);
    c.file("web", SLEEP);
    c.ctl("start web");
    let before = c.workloads();
    // Field 1, the format, set to 2.
    c.etcd(&format!("put {PREFIX}cluster \x08\x02"));
    assert_has(&c.ctl_fails("destroy web"), "the registry has format 2");
    c.on(1, "systemctl kill --signal KILL fleet; systemctl stop fleet.socket fleet");
    let refused = finish(&mut c.host(1).command("fleetd").unwrap()).unwrap();
    assert_eq!(refused.code, Some(1));
    assert_has(&refused.stderr, "upgrade it");
    assert_eq!(c.workloads(), before);
}
