//! Drift: hosts that people or configuration tools have changed. No process is left behind.

use crate::harness::{Cluster, SLEEP, assert_has, becomes};

const INSTALL: &str = "[Install]\nWantedBy=multi-user.target\n";

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_unit_that_was_enabled_by_hand_is_still_restarted_moved_and_destroyed() {
    let c = Cluster::boot(&["", ""]);
    for options in ["", "[X-Fleet]\nOnMachineLoss=fence\n"] {
        c.file("web", &format!("{SLEEP}{INSTALL}{options}"));
        c.start_on(1, "web");
        c.on(1, "systemctl enable web.service");
        let first = c.pid(1, "web");
        c.ctl("restart web");
        assert!(c.pid(1, "web").is_some_and(|pid| Some(pid) != first));
        c.ctl("move web");
        assert_eq!(c.layout(), "1: | 2: web");
        c.ctl("move web");
        assert_eq!(c.layout(), "1: web | 2:");
        c.ctl("destroy web");
        assert_eq!(c.layout(), "1: | 2:");
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_process_is_stopped_whatever_has_become_of_its_file() {
    let c = Cluster::boot(&["", ""]);
    let meddling = [
        "systemctl mask NAME",
        "systemctl mask --runtime --force NAME",
        "systemctl disable --runtime NAME",
        "systemctl reenable NAME",
        "rm /run/systemd/system/NAME",
        "rm /run/fleet/units/NAME /run/systemd/system/NAME",
        "printf '[Service]\\nExecStart=/bin/true\\n' >/etc/systemd/system/NAME",
        "cp /run/fleet/units/NAME /etc/systemd/system && systemctl daemon-reload && systemctl restart NAME",
    ];
    for (number, script) in meddling.into_iter().enumerate() {
        let name = format!("web{number}.service");
        c.file(&name, &format!("{SLEEP}{INSTALL}[X-Fleet]\nResources=cpu=1m\n"));
        c.start_on(1, &name);
        c.on(1, &format!("{} && systemctl daemon-reload", script.replace("NAME", &name)));
        c.on(1, "systemctl restart fleet");
        c.ctl(&format!("move {name} --to host2"));
        assert_eq!(c.hosts_of(&name), [2], "{script}");
        c.ctl(&format!("destroy {name}"));
    }
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn files_that_were_removed_by_hand_are_put_back_with_no_restart() {
    let c = Cluster::boot(&["resync_interval=0.5"]);
    c.file("web", SLEEP);
    c.ctl("start web");
    let before = c.workloads();
    c.on(1, "rm -r /run/fleet /run/systemd/system/web.service && systemctl daemon-reload");
    becomes("loaded\n", || c.on(1, "systemctl show --value --property LoadState web"));
    c.on(1, "systemctl restart fleet");
    c.sync();
    assert_eq!(c.workloads(), before);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_unit_that_was_enabled_by_hand_and_so_starts_at_boot_is_stopped_if_it_has_moved() {
    let c = Cluster::boot(&["", "units_directory=/var/lib/units"]);
    c.file("web", &format!("{SLEEP}{INSTALL}"));
    c.start_on(2, "web");
    c.on(2, "systemctl enable web.service");
    c.host(2).power_off().unwrap();
    c.await_layout("1: web | 2:");
    c.host(2).power_on().unwrap();
    c.await_machines(2);
    c.sync();
    c.await_layout("1: web | 2:");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_host_that_is_reset_does_not_start_a_unit_whose_replacement_is_still_starting() {
    let c = Cluster::boot(&["", ""]);
    let gate = "ExecStartPre=/bin/sh -c 'echo %H >>/shared/log; until [ -e /shared/%H ]; do sleep 0.1; done'";
    c.file("web", &format!("{SLEEP}{gate}\n"));
    c.share("host2", "").unwrap();
    c.start_on(2, "web");
    c.host(2).power_off().unwrap();
    becomes("host2\nhost1\n", || c.shared_text("log"));
    c.host(2).power_on().unwrap();
    c.await_machines(2);
    c.sync();
    assert_eq!(c.shared_text("log"), "host2\nhost1\n");
    assert_has(&c.ctl("explain web"), "is on 11111111");

    // The machine is still the best place for the unit, should the new one be lost too.
    c.host(1).power_off().unwrap();
    c.await_layout("1: | 2: web");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_fenced_unit_that_was_reverted_by_hand_is_still_fenced() {
    let c = Cluster::boot(&["", ""]);
    c.unit("web", "OnMachineLoss=fence");
    c.start_on(2, "web");
    c.on(2, "systemctl revert web");
    c.host(2).cut_off().unwrap();
    becomes(true, || c.pid(1, "web").is_some());
    assert_eq!(c.hosts_of("web"), [1]);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_socket_that_masking_has_closed_is_failed_until_it_is_restarted() {
    let c = Cluster::boot(&[""]);
    c.file("api", SLEEP);
    c.file("api.socket", "[Socket]\nListenStream=8080\n");
    c.ctl("load api");
    c.ctl("start api.socket");
    c.on(1, "systemctl mask api.socket");
    becomes(true, || c.problems().contains("it was masked on its host"));
    c.on(1, "systemctl unmask api.socket");
    assert_has(&c.ctl_fails("start api.socket"), "unmask and restart it");
    c.ctl("restart api.socket");
    assert_has(&c.on(1, "ss --listening --tcp --numeric"), ":8080");
    assert_eq!(c.problems(), "");
}
