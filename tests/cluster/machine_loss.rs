//! What happens to each kind of unit when a machine is really lost.

use fleet_lab::Lab;

use crate::harness::{Cluster, SLEEP, assert_has, becomes, blueprint};
use crate::http::call;

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_host_that_shuts_down_hands_its_units_over_without_waiting_for_the_ttl() {
    let c = Cluster::boot(&["agent_ttl=1h", "agent_ttl=1h"]);
    c.file("web@", &format!("{SLEEP}ExecStopPost=/bin/sh -c 'echo %i stopped >>/shared/log'\n"));
    c.ctl("start web@1 web@2");
    c.on(2, "systemctl --no-block start poweroff.target");
    becomes(false, || c.host(2).is_on());
    c.await_layout("1: web@1 web@2 | 2:");
    assert_eq!(c.shared_text("log"), "2 stopped\n");
    assert_eq!(c.machines_via(1), 1);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_returning_machine_keeps_its_copy_until_the_new_one_is_ready() {
    let c = Cluster::boot(&["", ""]);
    let gate = "ExecStartPre=/bin/sh -c 'until [ -e /shared/%H ]; do sleep 0.1; done'";
    c.file("web", &format!("{SLEEP}{gate}\n"));
    c.share("host1", "").unwrap();
    c.ctl("start web");
    let old = c.pid(1, "web");
    c.host(1).cut_off().unwrap();
    let states = || c.try_via(2, "list-units --no-legend --fields=machine,active").stdout;
    becomes("22222222.../10.77.0.2\tactivating\n", states);

    c.host(1).reconnect().unwrap();
    c.await_machines(2);
    c.sync();
    assert_eq!(c.pid(1, "web"), old);
    c.share("host2", "").unwrap();
    c.await_layout("1: | 2: web");
    becomes("22222222.../10.77.0.2\tactive\n", states);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_waiting_unit_stays_put_and_says_why() {
    let c = Cluster::boot(&["", ""]);
    c.unit("db", "OnMachineLoss=wait");
    c.unit("web", "MachineID=11111111");
    c.ctl("start web db");
    c.host(2).power_off().unwrap();
    becomes(true, || {
        c.ctl("explain db").contains("not placed: on 11111111: OnMachineLoss=wait keeps it")
    });
    assert_has(&c.ctl_fails("restart --timeout 2 db"), "OnMachineLoss=wait");
    assert_eq!(c.layout(), "1: web | 2:");
    assert_eq!(c.rows("list-units --fields=unit"), ["web.service"]);
    c.host(2).power_on().unwrap();
    c.await_layout("1: web | 2: db");

    c.on(2, "systemctl stop fleet");
    c.sync();
    assert_eq!(c.layout(), "1: web | 2:");
    c.ctl("unload db");
    c.ctl("start db");
    assert_eq!(c.layout(), "1: db web | 2:");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn when_most_machines_die_their_units_move_only_after_the_grace() {
    let c = Cluster::boot(&["mass_loss_grace=8", "disable_engine=true", "disable_engine=true"]);
    c.file("web@", SLEEP);
    c.ctl("start web@1 web@2 web@3");
    for host in 2..=3 {
        c.host(host).power_off().unwrap();
    }
    becomes(2, || c.try_ctl("list-machines").stderr.matches("held for it").count());
    assert_eq!(c.layout(), "1: web@1 | 2: | 3:");
    c.ctl("restart web@2");
    assert_eq!(c.layout(), "1: web@1 web@2 | 2: | 3:");
    c.await_layout("1: web@1 web@2 web@3 | 2: | 3:");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_second_machine_with_the_same_id_is_refused_until_it_has_its_own() {
    let c = Cluster(Lab::build(&blueprint(&["", ""])).unwrap());
    c.etcd[0].start().unwrap();
    c.host(1).power_on().unwrap();
    c.host(1).await_registration().unwrap();
    c.file("web", SLEEP);
    c.ctl("start web");
    let before = c.workloads();

    c.host(2).write("/etc/machine-id", &c.host(1).machine_id).unwrap();
    c.host(2).power_on().unwrap();
    becomes(true, || c.pid(2, "fleet").is_some());
    let refusal = c.try_via(2, "list-machines").stderr;
    for part in ["in use by host1 at 10.77.0.1", "(host2 at 10.77.0.2)", "systemd-machine-id-setup"]
    {
        assert_has(&refusal, part);
    }
    let (status, reply) = call(&c, 2, "GET /machines", None);
    assert_eq!(status, 503);
    assert_eq!(reply["error"]["message"], "fleet server unable to communicate with etcd");
    c.on(2, "systemctl stop fleet");
    c.sync();
    assert_eq!(c.workloads(), before);
    assert_eq!(c.rows("list-machines --fields=ip"), ["10.77.0.1"]);

    c.host(2).power_off().unwrap();
    c.host(2).write("/etc/machine-id", &c.host(2).machine_id).unwrap();
    c.host(2).power_on().unwrap();
    c.await_machines(2);
}
