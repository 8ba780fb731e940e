//! A cluster that release 2.0.0 has set up and is running, taken over by this one.

use std::fs;

use crate::harness::{Cluster, SLEEP, assert_has, becomes, optional_folder};
use crate::import::{before_the_switch, switch};

const DROP_IN: &str = "/etc/systemd/system/fleet.service.d/old.conf";

/// Its hosts run 2.0.0, whose fleetctl is `./fleetctl` in `/shared`.
pub fn on_release_2_0(hosts: &[&str]) -> Option<Cluster> {
    let release = optional_folder("FLEETD_2_0_BIN", "fleetd and fleetctl 2.0.0")?;
    let c = before_the_switch(hosts);
    for program in ["fleetd", "fleetctl"] {
        fs::copy(release.join(program), c.shared().join(program)).unwrap();
    }
    for (host, number) in c.hosts.iter().zip(1..) {
        host.write(DROP_IN, "[Service]\nExecStart=\nExecStart=/shared/fleetd\n").unwrap();
        c.on(number, "systemctl daemon-reload");
        switch(&c, number);
        host.await_registration().unwrap();
    }
    Some(c)
}

pub fn upgrade(c: &Cluster) {
    for host in &c.hosts {
        fs::remove_file(host.path(DROP_IN)).unwrap();
        host.run("systemctl daemon-reload && systemctl restart fleet").unwrap();
        host.await_registration().unwrap();
    }
    c.sync();
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn what_was_running_before_an_upgrade_gets_the_safe_defaults_and_no_restart() {
    let Some(c) = on_release_2_0(&["", ""]) else { return };
    let old = |command: &str| c.on(1, &format!("cd /shared && ./fleetctl {command}"));
    c.file("db", &format!("{SLEEP}StateDirectory=db\n"));
    c.file("stopped", &format!("{SLEEP}StateDirectory=stopped\n"));
    c.unit("fenced", "OnMachineLoss=fence");
    c.file("migrate", "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo ran >>/shared/runs'\n");
    c.share("app.service.j2", format!("{SLEEP}Environment=V={{{{ v }}}}\n")).unwrap();
    let stack = "name = 'app'\n[vars]\nv = 1\n[update]\nmin_healthy = '0.2s'\n\
        [[group]]\nname = 'app'\nunit = 'app.service.j2'\n";
    c.share("app.toml", stack).unwrap();
    for command in [
        "cordon host1",
        "start db stopped fenced migrate",
        "stop stopped",
        "apply app.toml",
        "apply app.toml --set v=2",
        "apply app.toml --set v=3",
        "rollout undo app",
        "uncordon host1",
    ] {
        old(command);
    }
    let before = c.workloads();
    upgrade(&c);
    assert_eq!(c.workloads(), before);

    assert_has(&c.ctl_fails("apply app.toml"), "--set v=2");
    c.ctl("rollout undo app");
    assert_has(&c.ctl("cat app"), "V=1");

    c.host(2).power_off().unwrap();
    c.await_layout("1: app fenced | 2:");
    becomes(true, || c.ctl("explain migrate").contains("finished"));
    for unit in ["db", "stopped"] {
        assert_has(&c.ctl(&format!("explain {unit}")), "its data is on machine 22222222");
    }
    assert_eq!(c.shared_text("runs"), "ran\n");
}
