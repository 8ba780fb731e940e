//! Units of every type, when they fail and when their host shuts down.

use crate::harness::{Cluster, SLEEP, assert_has, becomes};

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_unit_of_any_type_that_fails_is_listed_as_failed_and_its_host_works_on() {
    let c = Cluster::boot(&[""]);
    let units = [
        ("mnt-data.mount", "[Mount]\nWhat=/dev/absent\nWhere=/mnt/data\n", "mount(8) failed"),
        ("port.socket", "[Socket]\nListenStream=/proc/none/sock\n", "it cannot listen"),
        ("lone.timer", "[Timer]\nOnActiveSec=1h\n", "lone.timer failed"),
        ("lone.path", "[Path]\nPathExists=/none\n", "lone.path failed"),
        ("mnt-auto.automount", "[Automount]\nWhere=/mnt/auto\n", "mnt-auto.automount failed"),
        ("mnt-odd.mount", "[Mount]\nWhat=tmpfs\nWhere=/elsewhere\n", "systemd rejects the file"),
    ];
    c.file("port", SLEEP);
    c.ctl("load port");
    for (name, text, cause) in units {
        c.file(name, text);
        assert_has(&c.ctl_fails(&format!("start --timeout 30 {name}")), cause);
        assert_has(&c.problems(), &format!("{name} on 11111111 is failed"));
        c.sync();
        c.ctl(&format!("destroy {name}"));
    }
    assert_eq!(c.problems(), "");
    assert!(!c.host(1).diagnosis().contains("cannot reach systemd"));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_host_with_units_that_systemd_stops_late_shuts_down_and_hands_them_over() {
    let c = Cluster::boot(&["agent_ttl=1h", "agent_ttl=1h"]);
    let with_api = "[X-Fleet]\nMachineOf=api.service\n";
    c.file("api", SLEEP);
    c.file("api.socket", &format!("[Socket]\nListenStream=8080\n{with_api}"));
    c.file("api.timer", &format!("[Timer]\nOnCalendar=yearly\n{with_api}"));
    c.file("api.path", &format!("[Path]\nPathExists=/none\n{with_api}"));
    c.file("mnt-tmp.mount", "[Mount]\nWhat=tmpfs\nType=tmpfs\nWhere=/mnt/tmp\n");
    c.start_on(2, "api.socket api api.timer api.path mnt-tmp.mount");

    c.on(2, "systemctl --no-block start poweroff.target");
    becomes(false, || c.host(2).is_on());
    becomes(["11111111.../10.77.0.1 active"; 5], || c.rows("list-units --fields=machine,active"));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_fenced_socket_and_a_service_that_is_ordered_before_fleet_hold_up_no_shutdown() {
    let c = Cluster::boot(&["", ""]);
    c.file("early", &format!("[Unit]\nBefore=fleet.service\n{SLEEP}"));
    c.file("api", SLEEP);
    let fenced = "[X-Fleet]\nMachineOf=api.service\nOnMachineLoss=fence\n";
    c.file("api.socket", &format!("[Socket]\nListenStream=8080\n{fenced}"));
    c.start_on(2, "early api.socket api");

    c.on(2, "systemctl --no-block start poweroff.target");
    becomes(false, || c.host(2).is_on());
    assert!(!c.host(2).console().contains("ordering cycle"), "{}", c.host(2).console());
    c.await_layout("1: api early | 2:");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_fenced_unit_with_the_longest_name_starts_and_is_fenced() {
    let c = Cluster::boot(&["", ""]);
    let name = format!("{}.service", "a".repeat(247));
    c.unit(&name, "OnMachineLoss=fence");
    c.start_on(2, &name);
    let process = c.pid(2, &name);
    assert!(process.is_some());
    c.on(2, "systemctl restart fleet");
    c.sync();
    assert_eq!(c.pid(2, &name), process);
    c.host(2).cut_off().unwrap();
    becomes([1], || c.hosts_of(&name));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_mount_that_is_in_use_fails_every_command_that_would_stop_it() {
    let c = Cluster::boot(&["", ""]);
    c.file("mnt-a.mount", "[Mount]\nWhat=tmpfs\nType=tmpfs\nWhere=/mnt/a\n");
    c.start_on(2, "mnt-a.mount");
    c.on(2, "systemd-run --unit holder --service-type exec --working-directory / sh -c 'cd /mnt/a; touch held; exec sleep infinity'");
    becomes("held\n", || c.on(2, "ls /mnt/a"));
    for verb in ["stop", "restart", "move"] {
        let finished = c.try_ctl(&format!("{verb} mnt-a.mount"));
        assert_eq!(finished.code, Some(1), "{verb}: {finished:#?}");
        assert_has(&(finished.stdout + &finished.stderr), "a mount that is in use");
        c.ctl("start mnt-a.mount");
    }
    assert!(!c.host(1).kernel_file("mounts").unwrap().contains("/mnt/a"));
    c.on(2, "systemctl stop holder");
    c.ctl("stop mnt-a.mount");
    assert!(!c.host(2).kernel_file("mounts").unwrap().contains("/mnt/a"));
}
