//! Defaults that must not choose in silence, or give anything more rights than it has.

use fleet_lab::assert_transcript;

use crate::harness::{Cluster, SLEEP, assert_has, becomes};

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_global_is_waited_for_and_reported_on_each_machine() {
    let c = Cluster::boot(&["", ""]);
    let slow_to_stop = "ExecStop=/bin/sleep 1\n[X-Fleet]\nGlobal=true\n";
    c.file("all", &format!("{SLEEP}ExecStartPre=/bin/ls /etc/wanted\n{slow_to_stop}"));
    c.on(1, "touch /etc/wanted");
    let started = c.try_ctl("start all");
    assert_eq!(started.code, Some(1), "{started:#?}");
    assert_has(&started.stdout, "Unit all.service launched on 11111111");
    assert_has(&started.stderr, "Unit all.service failed on 22222222");

    c.on(2, "touch /etc/wanted");
    c.ctl("start all");
    assert_eq!(c.layout(), "1: all | 2: all");
    c.ctl("stop all");
    assert_eq!(c.layout(), "1: | 2:");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_comparison_that_reads_two_ways_is_refused_or_named() {
    let c = Cluster::boot(&["metadata=kernel=5.4", "metadata=kernel=5.10"]);
    c.unit("new", "MachineMetadata=kernel>=5.9");
    let fleetctl = c.transcript();
    fleetctl.fails("start new");
    fleetctl.fails("start --dry-run new");
    fleetctl.fails("apply new.service");
    assert_transcript!(fleetctl);

    c.unit("new", "MachineMetadata=kernel>=v5.9");
    c.ctl("start new");
    assert_eq!(c.layout(), "1: | 2: new");

    c.unit("old", "MachineMetadata=kernel>=5.1 kernel<6");
    c.ctl("start old");
    c.ctl("metadata set host2 kernel=5.10.0-21");
    assert_has(&c.ctl("explain old"), "as a number");
    assert_has(&c.try_ctl("doctor").stdout, "another as a version for machine 22222222");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_health_check_runs_as_the_units_user() {
    let c = Cluster::boot(&[""]);
    c.on(1, "mkdir --mode=1777 /run/ids");
    let check = "[X-Fleet]\nHealthCheck=exec:(id -u; id -G) >/run/ids/%N\n";
    c.file("named", &format!("{SLEEP}User=nobody\nSupplementaryGroups=fleet\n{check}"));
    c.file("plain", &format!("{SLEEP}{check}"));
    c.file("overridden", &format!("{SLEEP}{check}"));
    c.file("dynamic", &format!("{SLEEP}DynamicUser=yes\n{check}"));
    let drop_in = "/etc/systemd/system/overridden.service.d/user.conf";
    c.host(1).write(drop_in, "[Service]\nUser=daemon\n").unwrap();
    c.ctl("start named plain overridden dynamic");

    let ids = |unit| c.on(1, &format!("cat /run/ids/{unit}"));
    let fleet = c.on(1, "getent group fleet | cut -d: -f3");
    becomes(format!("65534\n65534 {fleet}"), || ids("named"));
    becomes("0\n0\n", || ids("plain"));
    becomes("1\n1\n", || ids("overridden"));
    let uid = c.on(1, "systemctl show --value --property UID dynamic");
    becomes(uid.repeat(2), || ids("dynamic"));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_pages_address_is_on_no_command_line() {
    let c = Cluster::boot(&[""]);
    let browser = "#!/bin/sh\n{ echo \"$1\"; stat -c %a \"$1\"; cat \"$1\"; } >/shared/opened\n";
    c.host(1).write("/root/bin/xdg-open", browser).unwrap();
    let ui = "script --flush --command 'fleetctl ui' /shared/printed";
    c.on(
        1,
        &format!(
            "chmod +x /root/bin/xdg-open; systemd-run -E DISPLAY=:0 -E PATH=/root/bin:$PATH {ui}"
        ),
    );
    becomes(3, || c.shared_text("opened").lines().count());

    let opened = c.shared_text("opened");
    let printed = c.shared_text("printed");
    let url = printed.split_whitespace().find(|word| word.starts_with("http://")).unwrap();
    let [argument, mode, contents] = Vec::from_iter(opened.lines())[..] else { unreachable!() };
    assert!(!argument.contains("http") && contents.contains(url), "{opened}");
    assert_eq!(mode, "600");
}
