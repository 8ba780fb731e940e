//! fleetd as a systemd service, and what it costs etcd.

use std::collections::BTreeSet;

use fleet_lab::finish;

use crate::harness::{Cluster, SLEEP, assert_has, becomes};

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_socket_starts_the_daemon_and_the_daemon_binds_one_if_it_has_none() {
    let c = Cluster::boot(&[""]);
    c.on(1, "systemctl stop fleet");
    assert_has(&c.on(1, "fleetctl list-machines"), "11111111...");

    c.on(1, "systemctl stop fleet.socket fleet");
    assert_has(&c.ctl_fails("list-machines"), "systemctl start fleet.socket");
    c.on(
        1,
        "systemd-run --unit by-hand --service-type notify --setenv FLEET_METADATA=from=env fleetd",
    );
    assert_eq!(c.rows("list-machines --fields=metadata"), ["from=env"]);
    assert_eq!(c.on(1, "stat --format %a:%G /run/fleet.sock"), "660:fleet\n");

    let second = finish(&mut c.host(1).command("FLEET_API_SOCKET=/run/other fleetd").unwrap());
    assert_has(&second.unwrap().stderr, "another fleetd is running");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn stopping_the_daemon_stops_its_units_and_moves_them_without_waiting_for_the_ttl() {
    let c = Cluster::boot(&["agent_ttl=1h", "agent_ttl=1h"]);
    c.file("web@", SLEEP);
    c.ctl("start web@1 web@2");
    c.on(2, "systemctl stop fleet.socket fleet");
    assert_eq!(c.on(2, "systemctl show --property Result --value fleet"), "success\n");
    assert_eq!(c.pid(2, "web@2"), None);
    assert_eq!(c.rows("list-machines").len(), 1);
    c.await_layout("1: web@1 web@2 | 2:");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_idle_cluster_writes_nothing_and_unused_text_is_collected() {
    let settings = "resync_interval=0.3\nverbosity=1";
    let c = Cluster::boot(&[settings, settings]);
    c.file("web", SLEEP);
    c.file("gone", "[Service]\nExecStart=/bin/sleep 999\n");
    c.file("rejected", "[Service]\nType=simple\n");
    c.unit("waiting", "MachineID=nowhere");
    c.unit("dbus", "Global=true");
    c.ctl("start web gone");
    c.ctl("start --no-block rejected waiting dbus");
    c.ctl("destroy gone");
    becomes(4, || c.keys("text/").len());
    becomes(4, || c.rows("list-units").len());
    c.await_resyncs(1, 2);

    c.await_log(2, "dbus.service: the host has its own unit");

    let revision = c.revision();
    c.await_resyncs(2, 8);
    assert_eq!(c.revision(), revision);
    assert_eq!(c.ctl("cat web"), SLEEP);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn text_is_collected_while_units_keep_changing_and_history_only_if_that_is_set() {
    let c = Cluster::boot(&["resync_interval=0.3\nverbosity=1"]);
    c.file("web", SLEEP);
    c.ctl("start web");
    let before = c.workloads();
    let mut version = 0;
    let mut churn = || {
        version += 1;
        c.file("churn", &format!("[Service]\nExecStart=/bin/echo {version}\n"));
        c.ctl("submit --replace churn");
    };
    churn();
    let first = BTreeSet::from_iter(c.keys("text/"));
    becomes(1, || {
        for _ in 0..5 {
            churn();
        }
        c.keys("text/").iter().filter(|text| first.contains(*text)).count()
    });

    let has_history = || finish(c.etcdctl().args(["get", "none", "--rev=2"])).unwrap().ok().is_ok();
    c.await_resyncs(1, 4);
    assert!(has_history());
    c.host(1).configure("etcd_compact_after=0.5").unwrap();
    c.on(1, "systemctl reload fleet");
    becomes(false, has_history);
    c.sync();
    assert_eq!(c.workloads(), before);
    assert_eq!(c.ctl("cat web"), SLEEP);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_slow_unit_on_a_leaving_machine_does_not_keep_the_others_down() {
    let c = Cluster::boot(&["", ""]);
    c.on(2, "systemctl stop fleet");
    c.file("web", SLEEP);
    c.file("slow", &format!("{SLEEP}ExecStop=/bin/sleep infinity\nTimeoutStopSec=infinity\n"));
    c.ctl("start web slow");
    c.on(2, "systemctl start fleet");
    c.on(1, "systemctl stop --no-block fleet");
    c.await_layout("1: slow | 2: web");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_reload_takes_new_settings_keeps_good_ones_over_bad_and_touches_no_unit() {
    let c = Cluster::boot(&["metadata=az=a\nenable_grpc=true"]);
    c.await_log(1, "enable_grpc no longer matters");
    c.file("web", SLEEP);
    c.ctl("start web");
    let before = (c.workloads(), c.pid(1, "fleet"));
    c.host(1).configure("metadata=az=b\nagent_ttl=9\nunits_directory=/run/elsewhere").unwrap();
    c.on(1, "systemctl reload fleet");
    becomes(true, || c.try_ctl("list-machines").stdout.contains("az=b"));
    c.host(1).configure("metadata=az=c\nagent_ttl=soon").unwrap();
    c.on(1, "systemctl reload fleet");
    c.await_log(1, "keeping the configuration in use");
    c.host(1).configure("agent_ttl=9\netcd_servers=http://10.77.0.201:2397").unwrap();
    c.on(1, "systemctl reload fleet");
    c.await_log(1, "the new etcd settings do not work");
    c.sync();
    assert_eq!(c.rows("list-machines --fields=metadata"), ["az=b"]);

    c.on(1, "systemctl kill --signal USR1 fleet");
    c.await_log(1, r#""units":{"web.service":{"active":"active""#);
    c.await_log(1, r#""registered":true"#);
    assert_eq!((c.workloads(), c.pid(1, "fleet")), before);
    c.ctl("destroy web");
    assert_eq!(c.layout(), "1:");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn the_daemon_exits_cleanly_with_etcd_out_of_reach() {
    let c = Cluster::boot(&[""]);
    c.file("web", SLEEP);
    c.ctl("start web");
    c.host(1).cut_off().unwrap();
    c.on(1, "systemctl stop fleet");
    assert_eq!(c.on(1, "systemctl show --property Result --value fleet"), "success\n");
    assert_eq!(c.layout(), "1:");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_users_systemd_can_run_the_units() {
    let c = Cluster::boot(&[""]);
    c.on(1, "systemctl stop fleet.socket fleet && install -d -o nobody -m 700 /run/user/65534");
    let run =
        "systemd-run --uid nobody --service-type notify --setenv XDG_RUNTIME_DIR=/run/user/65534";
    c.on(1, &format!("{run} --unit users-systemd --property Delegate=yes /usr/lib/systemd/systemd --user --unit dbus.socket"));
    c.on(1, &format!("{run} --unit fleet.user --setenv FLEET_SYSTEMD_USER=true fleetd"));
    c.file("web", SLEEP);
    c.on(1, "fleetctl --endpoint unix:///run/user/65534/fleet.sock start /shared/web");
    let status = std::fs::read_to_string(format!("/proc/{}/status", c.pid(1, "web").unwrap()));
    assert_has(&status.unwrap(), "Uid:\t65534");
    c.on(1, "fleetctl --endpoint unix:///run/user/65534/fleet.sock destroy web");
    assert_eq!(c.pid(1, "web"), None);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_reload_drops_no_request() {
    let c = Cluster::boot(&[""]);
    let reloads = "for n in $(seq 40); do systemctl reload fleet || exit; done";
    let mut reloading = c.host(1).command(reloads).unwrap().spawn().unwrap();
    while reloading.try_wait().unwrap().is_none() {
        assert_eq!(c.rows("list-machines").len(), 1);
    }
    assert!(reloading.wait().unwrap().success());
    c.await_log(1, "reloading the configuration");
}
