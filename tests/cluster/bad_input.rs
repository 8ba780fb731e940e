//! Bad input gets its cause and its fix, and changes nothing.

use fleet_lab::assert_transcript;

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

    let fleetctl = c.transcript();
    for bad in ["syntax", "pair", "template@", "latin1", "missing", "na%me"] {
        fleetctl.fails(&format!("start good {bad}"));
    }
    fleetctl.fails("cat good");
    fleetctl.fails("explain good");
    assert_eq!(c.revision(), revision);
    assert_transcript!(fleetctl);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn commands_name_etcd_when_it_is_down_and_work_when_it_is_back() {
    let c = Cluster::boot(&[""]);
    c.file("web", SLEEP);
    c.etcd[0].power_off().unwrap();
    let fleetctl = c.transcript();
    fleetctl.fails("list-units");
    fleetctl.fails("start web");
    fleetctl.note("fleetd has restarted, and so has never reached etcd.");
    c.on(1, "systemctl restart fleet");
    fleetctl.fails("list-machines");
    assert_has(&c.on(1, "systemctl show --property StatusText fleet"), "cannot reach etcd");

    c.etcd[0].start().unwrap();
    c.host(1).await_registration().unwrap();
    fleetctl.note("etcd is back.");
    fleetctl.succeeds("list-unit-files");
    fleetctl.succeeds("start web");
    assert_transcript!(fleetctl);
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
    let fleetctl = c.transcript();
    fleetctl.fails("destroy web");
    assert_transcript!(fleetctl);

    c.on(1, "systemctl kill --signal KILL fleet; systemctl stop fleet.socket fleet");
    assert_has(&c.fails_on(1, "fleetd"), "upgrade it");
    assert_eq!(c.workloads(), before);
}
